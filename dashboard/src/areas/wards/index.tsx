import "./board.css";
import "./tile.css";
import "./overview.css";
import "./orphans.css";
import { useEffect } from "preact/hooks";
import { encodePath } from "@/lib/api";
import { useWards } from "@/lib/load";
import { lastWardId } from "@/lib/preferences";
import { type FeatureArea, type PageProps, redirectTo } from "@/lib/router";
import { canAccessWard, useSession } from "@/lib/session";
import { useAlarmTone } from "@/lib/sound";
import { AsyncContent, EmptyState, LinkButton, Page } from "@/ui";
import { WardBoard } from "./board";
import { RestrictedWardPage } from "./emergency";
import { WardOverviewPage } from "./overview";

/** Redirects to the board that this browser last showed, or else to the first accessible one. */
function LastBoardRedirect() {
  const wards = useWards();
  useEffect(() => {
    if (!wards.data) return;
    const accessibleWards = wards.data.filter((ward) => canAccessWard(ward.id));
    const ward = accessibleWards.find(({ id }) => id === lastWardId.value) ?? accessibleWards[0];
    redirectTo(ward ? encodePath`/wards/${ward.id}` : "/wards");
  }, [wards.data]);
  return <AsyncContent state={wards}>{() => null}</AsyncContent>;
}

/** Shows the ward overview. A paired display is redirected to its board, because the overview sounds no alarms. */
function WardListPage() {
  const { role, expires } = useSession();
  return role === "display" && !expires ? <LastBoardRedirect /> : <WardOverviewPage />;
}

function WardPage({ params }: PageProps) {
  useSession();
  const wardList = useWards();
  useAlarmTone(wardList.error && !wardList.data ? "lost" : undefined); // a board that fails to load must sound an alarm
  return (
    <AsyncContent state={wardList}>
      {(wards) => {
        const ward = wards.find(({ id }) => id === params.id);
        if (ward) return canAccessWard(ward.id) ? <WardBoard ward={ward} /> : <RestrictedWardPage ward={ward} />;
        return (
          <Page title="Not found" narrow>
            <EmptyState title="There is no such ward" action={<LinkButton href="#/wards">All wards</LinkButton>} />
          </Page>
        );
      }}
    </AsyncContent>
  );
}

export default {
  routes: [
    { path: "/", permission: "watchBoard", page: LastBoardRedirect },
    { path: "/wards", permission: "watchBoard", page: WardListPage },
    { path: "/wards/:id", permission: "watchBoard", page: WardPage },
  ],
  nav: [{ label: "Wards", path: "/wards", permission: "watchBoard", order: 10 }],
} satisfies FeatureArea;
