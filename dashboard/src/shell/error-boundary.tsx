import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useState } from "preact/hooks";
import { SECOND } from "@/lib/clock";
import { boardWardId, phoneUserId } from "@/lib/session";
import { useAlarmTone } from "@/lib/sound";
import { Button, OutageBanner } from "@/ui";
import { useAutoReload } from "./upgrade";

const RETRY_DELAY_MS = 5 * SECOND;

/**
 * Replaces a page that throws while rendering with an error banner. The page would otherwise freeze and still look
 * live.
 */
export function ErrorBoundary({ children }: { children: ComponentChildren }) {
  const [isBoard, setIsBoard] = useState(false);
  const [renderError, retry] = useErrorBoundary((error) => {
    if (boardWardId.value || phoneUserId.value) setIsBoard(true);
    reportError(error);
  });
  return renderError ? <RenderFailureBanner isBoard={isBoard} retry={retry} /> : children;
}

function RenderFailureBanner({ isBoard, retry }: { isBoard: boolean; retry(): void }) {
  useAlarmTone(isBoard ? "lost" : undefined);
  useAutoReload(isBoard); // the cause may be an old build reading a newer server's responses
  useEffect(() => {
    const timer = setTimeout(retry, RETRY_DELAY_MS);
    return () => clearTimeout(timer);
  }, []);
  return (
    <OutageBanner title="This page has failed" action={<Button onClick={() => location.reload()}>Reload</Button>}>
      It shows no values and sounds no alerts. It will keep trying.
    </OutageBanner>
  );
}
