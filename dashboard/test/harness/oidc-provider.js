// An OpenID Connect provider on loopback. Its host, localhost, is cross-site to 127.0.0.1, so SameSite cookie rules
// apply.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { Provider } from "oidc-provider";

const CLIENT = { client_id: "wardwire", client_secret: "a-secret" };
const ACCOUNT_CLAIMS = {
  nurse: { name: "Noor Haddad", groups: ["staff", "cn=acute,dc=hospital"] },
  porter: { name: "Pat Doyle", groups: ["staff"] },
  // The claims that Microsoft Entra ID sends for a user who is in more than 200 groups.
  manager: { _claim_names: { groups: "src1" }, _claim_sources: { src1: { endpoint: "http://localhost/groups" } } },
};

/**
 * The provider answers 503 until `enable(site)` is called. Its `flags` are those that a server needs to use it.
 * With `staleSeconds` set, it dates each sign-in that long ago, as a provider that reuses its session would.
 */
export async function startOidcProvider() {
  const server = createServer().listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  const issuer = `http://localhost:${server.address().port}`;
  let provider;

  const providerHandle = {
    issuer,
    removedAccountIds: new Set(),
    staleSeconds: 0,
    flags: [
      `--oidc-issuer=${issuer}`,
      `--oidc-client-id=${CLIENT.client_id}`,
      `--oidc-client-secret=${CLIENT.client_secret}`,
      "--oidc-group=it=admin;cn=acute,dc=hospital=clinician:acute",
    ],
    enable(site) {
      provider = new Provider(issuer, {
        clients: [
          {
            ...CLIENT,
            redirect_uris: [`${site.url}/api/v1/session/sso/callback`],
            grant_types: ["authorization_code", "refresh_token"],
          },
        ],
        issueRefreshToken: () => true,
        rotateRefreshToken: true,
        jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
        cookies: { keys: [randomUUID()] },
        claims: { openid: ["sub"], profile: ["name", "groups"], email: ["email"] },
        conformIdTokenClaims: false, // so that the ID token has the groups
        features: { devInteractions: { enabled: false } },
        findAccount: (_, accountId) =>
          providerHandle.removedAccountIds.has(accountId)
            ? undefined
            : { accountId, claims: () => ({ sub: accountId, ...ACCOUNT_CLAIMS[accountId] }) },
      });
    },
  };

  async function serveLoginPage(request, response) {
    const accountId = new URLSearchParams(await text(request)).get("person");
    if (!accountId) {
      const buttons = Object.keys(ACCOUNT_CLAIMS).map((id) => `<button name="person" value="${id}">${id}</button>`);
      return response
        .writeHead(200, { "Content-Type": "text/html" })
        .end(`<form method="post">${buttons.join("")}</form>`);
    }
    const grant = new provider.Grant({ accountId, clientId: CLIENT.client_id });
    grant.addOIDCScope("openid profile email");
    const login = { accountId, ts: Math.floor(Date.now() / 1000) - providerHandle.staleSeconds };
    await provider.interactionFinished(request, response, { login, consent: { grantId: await grant.save() } });
  }

  server.on("request", (request, response) => {
    if (!provider) return response.writeHead(503).end();
    if (request.url.startsWith("/interaction/")) return serveLoginPage(request, response);
    provider.callback()(request, response);
  });
  return providerHandle;
}
