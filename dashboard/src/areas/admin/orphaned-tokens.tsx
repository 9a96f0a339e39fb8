// Warnings about valid API tokens whose creator is no longer an enabled admin.

import { useState } from "preact/hooks";
import { getServerTime, toMillis } from "@/lib/clock";
import { formatCount } from "@/lib/format";
import { useAllPages } from "@/lib/load";
import type { Schemas } from "@/lib/types";
import { Button, Notice } from "@/ui";
import { type Credential, RevokeDialog } from "./credentials";

export function OrphanedTokenNotices({ users }: { users: Schemas["UserView"][] }) {
  const tokens = useAllPages<Credential>("/tokens");
  const [nameToRevoke, setNameToRevoke] = useState<string>();
  // Only the server's built-in admin.token has no expiry, so this filter excludes it.
  const validTokens = tokens.data?.filter((token) => token.expires && toMillis(token.expires) > getServerTime()) ?? [];
  const unattributedCount = validTokens.filter((token) => !token.created_by).length;
  return (
    <>
      {validTokens.map((token) => {
        const creator = users.find((user) => `user:${user.id}` === token.created_by);
        if (!creator || (creator.role === "admin" && !creator.disabled)) return null;
        const revokeButton = (
          <Button small aria-label={`Revoke ${token.name}`} onClick={() => setNameToRevoke(token.name)}>
            Revoke
          </Button>
        );
        return (
          <Notice key={token.name} tone="caution" action={revokeButton}>
            {creator.name} is no longer an admin, but made the token <strong>{token.name}</strong>, which still works.
          </Notice>
        );
      })}
      {unattributedCount > 0 && users.some((user) => user.disabled && user.role === "admin") && (
        <Notice>
          The maker of {formatCount(unattributedCount, "token")} is not on record, and may be an admin who is disabled.
          Review them under <a href="#/admin/tokens">Tokens</a>.
        </Notice>
      )}
      {nameToRevoke && (
        <RevokeDialog
          kind="token"
          name={nameToRevoke}
          actionLabel="Revoke"
          onDone={tokens.reload}
          onClose={() => setNameToRevoke(undefined)}
        />
      )}
    </>
  );
}
