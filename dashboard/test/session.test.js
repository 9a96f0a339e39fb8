import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile, installToneRecorder, waitForTone } from "./harness/board.js";
import { auditAndScreenshot, getButton, PASSWORD, saveScreenshots, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });

test("the first admin makes their account, signs out, and signs in from the keyboard", async () => {
  const page = await openPage("");
  await page.getByLabel("Full name").fill("Maya Lind");
  await page.getByLabel("User name").fill("maya");
  await page.getByLabel("New password", { exact: true }).fill(PASSWORD);
  await page.getByLabel("New password again").fill(PASSWORD);
  await saveScreenshots(page, "first-admin");
  await page.getByRole("button", { name: "Create account" }).click();

  await page.getByRole("button", { name: "Maya Lind" }).click();
  await auditAndScreenshot(page, "account");
  await page.getByRole("button", { name: "Sign out" }).click();

  await page.getByRole("heading", { name: "Sign in" }).waitFor();
  await page.keyboard.type("maya");
  await page.keyboard.press("Tab");
  await page.keyboard.type("wrong\n");
  await page.getByText("The user name or the password is wrong.").waitFor();
  await auditAndScreenshot(page, "sign-in");
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Maya Lind" }).waitFor();
});

test("a user who came by link sets a password, and a failed sign-on is explained as text", async () => {
  await site.callApi("POST", "/users", { id: "noor", role: "clinician", wards: ["acute"] });
  const page = await openPage("noor", "/wards");
  await page.getByRole("button", { name: "Set a password" }).click();
  await page.getByLabel("New password", { exact: true }).fill(PASSWORD);
  await page.getByLabel("New password again").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await page.getByRole("button", { name: "Set a password" }).waitFor({ state: "detached" });

  const prepare = (p) => p.route("**/session/methods", (route) => route.fulfill({ json: { sso: true } }));
  const signInPage = await openPage(null, "/sign-in?error=<b>refused</b>", { prepare });
  await signInPage.getByText("<b>refused</b>").waitFor();
  assert.equal(
    await signInPage.getByRole("link", { name: "single sign-on" }).getAttribute("href"),
    "/api/v1/session/sso",
  );
  assert.equal(
    (await signInPage.request.post("/api/v1/session", { data: { user: "noor", password: PASSWORD } })).status(),
    201,
  );
});

test("a sign-in that fails in a browser that is signed in says so, and leads back to the board", async () => {
  const page = await openPage("noor", "/wards");
  await page.goto("/api/v1/session/link?code=spent");
  await page
    .getByRole("alert")
    .getByText(/This link has been used.* still signed in as noor/)
    .waitFor();
  await getBedTile(page, 1).waitFor();
});

/**
 * Returns a function that makes page's session appear to expire in the given number of seconds, until it is renewed.
 */
async function interceptSessionExpiry(page) {
  let sessionOverride;
  page.on("request", (request) => {
    if (request.url().endsWith("/renew")) sessionOverride = undefined;
  });
  await page.route("**/api/v1/session", async (route) => {
    const response = await route.fetch();
    await route.fulfill({ response, json: { ...(await response.json()), ...sessionOverride } });
  });
  return async (seconds) => {
    sessionOverride = { expires: new Date(Date.now() + seconds * 1000) };
    await page.evaluate(() => new BroadcastChannel("session").postMessage(null));
  };
}

test("a slow renewal does not bring back the session that a new password ended", async () => {
  await site.callApi("POST", "/users", { id: "lena", role: "clinician", wards: ["acute"] });
  const page = await openPage("lena", "/wards");
  const renewal = new Promise((resolve) => page.route("**/session/renew", resolve, { times: 1 }));
  await getButton(page, "Set a password").click();
  await page.getByLabel("New password", { exact: true }).fill(PASSWORD);
  await page.getByLabel("New password again").fill(PASSWORD);
  const route = await renewal;
  const response = await route.fetch();

  // If the page did not serialize session requests, the password response would arrive before the renewal's.
  const passwordResponse = page.waitForResponse("**/session/password");
  await page.keyboard.press("Enter");
  await Promise.race([passwordResponse, page.waitForTimeout(1000)]);
  await route.fulfill({ response });
  await passwordResponse;
  assert.equal((await page.request.get("/api/v1/session")).status(), 200);
  await getButton(page, "Set a password").waitFor({ state: "detached" });
});

test("a board that cannot open sounds until it does", async () => {
  await site.addUser("omar", "clinician", ["acute"]);
  for (const failingUrl of ["**/api/v1/session", /\/api\/v1\/wards(\?|$)/]) {
    const prepare = (p) =>
      Promise.all([installToneRecorder(p), p.route(failingUrl, (route) => route.fulfill({ status: 503 }))]);
    const page = await openPage("omar", "/wards/acute", { prepare });
    await page.mouse.click(5, 300);
    await waitForTone(page, "lost");
    await page.unrouteAll({ behavior: "wait" });
    await getBedTile(page, 2).waitFor();
    await waitForTone(page, "nothing");
  }
});

test("an idle board gives notice, stays up if it cannot lock, and then locks with names masked", async () => {
  await site.admit("acute", "1");
  await site.addUser("ines", "clinician", ["acute"]);
  const page = await openPage("ines", "/wards/acute", { prepare: (p) => p.clock.install() });
  const name = getBedTile(page, 1).getByText("OKAFOR, Ada");
  await name.waitFor();
  const setSecondsRemaining = await interceptSessionExpiry(page);

  await setSecondsRemaining(149);
  await page.getByText(/This board locks and hides names in \d:\d\d/).waitFor();
  await saveScreenshots(page, "idle");
  await page.mouse.move(5, 5);
  await page.getByRole("timer").waitFor({ state: "detached" });

  await page.route("**/lock", (route) => route.fulfill({ status: 503 }));
  await page.clock.fastForward(60_000);
  await Promise.all([page.waitForResponse("**/session/renew"), setSecondsRemaining(60)]);
  await name.waitFor({ state: "hidden" });
  await getBedTile(page, 1).waitFor();

  await page.unrouteAll({ behavior: "wait" });
  await page.clock.fastForward(10_000);
  await getBedTile(page, 1).getByText("O., A.").waitFor();
  await saveScreenshots(page, "locked");
  await page.getByRole("button", { name: "Locked and read-only. Sign in" }).click();
  await page.getByLabel("User name").fill("ines");
  await page.getByLabel("Password").fill(PASSWORD);
  await page.keyboard.press("Enter");
  await name.waitFor();
});

test("a wall screen finds its way back to its tiles, and only an admin can unpair it", async () => {
  const { code } = await site.callApi("POST", "/displays", { name: "hall", ward: "acute" });
  const page = await openPage(null, "/", { prepare: (p) => p.clock.install() });
  await getButton(page, "Pair a wall screen").click();
  await page.getByLabel("Pairing code").and(page.locator(":focus")).fill(code);
  await page.keyboard.press("Enter");
  await getBedTile(page, 1).waitFor();
  await page.goto("/#/wards");
  await page.waitForURL("/#/wards/acute");

  await getButton(page, "Bed 1: details").click();
  await page.getByRole("dialog").waitFor();
  await page.clock.fastForward(121_000);
  await page.getByRole("dialog").waitFor({ state: "detached" });

  await getButton(page, "hall").click();
  await page.getByText("An admin can unpair this screen").waitFor();
  assert.equal(await page.getByRole("button", { name: /Unpair|Sign out/ }).count(), 0);
  assert.equal(await page.evaluate(async () => (await fetch("/api/v1/session", { method: "DELETE" })).status), 403);
  await site.callApi("DELETE", "/displays/hall");
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
});

test("any other idle page gives notice and then clears, even with no server to ask", async () => {
  const page = await openPage("ines", "/wards", { prepare: (p) => p.clock.install() });
  await page.getByRole("heading", { name: "Acute medicine" }).waitFor();
  await (await interceptSessionExpiry(page))(59);
  await page.getByText(/You will be signed out in/).waitFor();
  await page.route("**/api/v1/session", (route) => route.abort());
  await page.clock.fastForward(60_000);
  await page.getByRole("heading", { name: "Sign in" }).waitFor();
});

test("another ward asks for a reason and is flagged, and losing it is loud", async () => {
  await site.callApi("POST", "/wards", { id: "surgery", name: "Surgery", beds: ["9"] });
  const page = await openPage("ines", "/wards/surgery", { prepare: installToneRecorder });
  await page.getByLabel("Reason").fill("Covering a cardiac arrest");
  await saveScreenshots(page, "emergency");
  await page.getByRole("button", { name: "Open for an hour" }).click();
  await getBedTile(page, 9).waitFor();
  await page.getByText(/Emergency access to surgery until/).waitFor();

  await site.callApi("PUT", "/users/ines", { role: "engineer" });
  await page.getByRole("alert").getByText("The ward board has stopped").waitFor();
  await waitForTone(page, "lost");
  await page.getByRole("button", { name: "Dismiss" }).click();
  await waitForTone(page, "nothing");
});
