import assert from "node:assert/strict";
import { test } from "node:test";
import {
  auditAndScreenshot,
  getButton,
  getRow,
  PASSWORD,
  saveScreenshots,
  startFixture,
  waitUntil,
} from "./harness/index.js";
import { startOidcProvider } from "./harness/oidc-provider.js";

const INJECTION_TEXT = `<img src=x onerror="alert(1)"> O'Neil $where .*`;

const provider = await startOidcProvider();
const { site, openPage } = await startFixture(provider.flags);
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("maya", "admin", [], "Maya Lind");

const clickButton = (page, name) => getButton(page, name).click();
const readDialogSecret = (page) => page.getByRole("dialog").locator("code").innerText();
const getStatusWithToken = async (token, path) =>
  (await fetch(`${site.url}/api/v1${path}`, { headers: { Authorization: `Bearer ${token}` } })).status;

test("single sign-on works once the provider is up, for mapped groups alone", async () => {
  const page = await openPage(null);
  const signInWithSso = async (person) => {
    await page.getByRole("link", { name: "Use single sign-on" }).click();
    if (person) await clickButton(page, person);
  };
  await signInWithSso();
  await page.getByText("could not be completed").waitFor();

  provider.enable(site);
  await signInWithSso("manager");
  await page.getByText(/group overage/).waitFor();
  provider.staleSeconds = 8 * 60 * 60;
  await signInWithSso("nurse");
  await page.getByText(/an earlier sign-in on this computer/).waitFor();
  provider.staleSeconds = 0;
  await signInWithSso("porter");
  await page.getByText(/none of your groups/i).waitFor();
  await signInWithSso("nurse");
  await page.getByRole("button", { name: "Noor Haddad" }).waitFor();
  const { user, role, wards } = await page.evaluate(async () => (await fetch("/api/v1/session")).json());
  assert.deepEqual({ user, role, wards }, { user: "sso:nurse", role: "clinician", wards: ["acute"] });
  const cookies = await page.context().cookies();
  assert.deepEqual(
    cookies
      .filter((cookie) => cookie.domain !== "localhost")
      .map((cookie) => [cookie.name, cookie.sameSite, cookie.httpOnly]),
    [["wardwire_session", "Strict", true]],
  );
});

test("a user is added from the keyboard, given a link, reset and disabled", async () => {
  const page = await openPage("maya", "/admin");
  await page.getByRole("button", { name: "Add user" }).press("Enter");
  await page.getByLabel("Acute medicine").waitFor();
  await page.keyboard.type("omar");
  await page.keyboard.press("Tab");
  await page.keyboard.type(INJECTION_TEXT);
  for (const key of ["Tab", "Tab", "Space"]) await page.keyboard.press(key);
  await auditAndScreenshot(page, "admin-user");
  await page.keyboard.press("Enter");
  assert.match(await readDialogSecret(page), /\/session\/link\?code=/);
  await clickButton(page, "Done");
  await getRow(page, INJECTION_TEXT).getByText("acute").waitFor();
  await saveScreenshots(page, "admin-users");

  await clickButton(page, "Edit omar");
  await page.getByLabel("Acute medicine").waitFor();
  await page.getByLabel("Disabled").check();
  await clickButton(page, "Save");
  await getRow(page, "omar").getByText("Disabled").waitFor();
  assert.deepEqual((await site.callApi("GET", "/users/omar")).wards, ["acute"]);

  await site.addUser("ines", "engineer");
  await page.reload();
  await clickButton(page, "Reset password of ines");
  await page.getByLabel("New password").fill(`${PASSWORD}!`);
  await clickButton(page, "Reset");
  await page.getByText("The password is changed").waitFor();
  await site.callApi("POST", "/session", { user: "ines", password: `${PASSWORD}!` });
});

test("a token and a screen are made, used and revoked", async () => {
  const page = await openPage("maya", "/admin/tokens");
  await clickButton(page, "Add token");
  await page.getByLabel("Name").fill("ehr");
  await page.getByLabel("Acute medicine").check();
  await clickButton(page, "Create");
  const token = await readDialogSecret(page);
  assert.equal(await getStatusWithToken(token, "/wards/acute"), 200);
  await saveScreenshots(page, "admin-token");
  await clickButton(page, "Done");
  await clickButton(page, "Revoke ehr");
  await clickButton(page, "Revoke");
  await getRow(page, "ehr").waitFor({ state: "detached" });
  assert.equal(await getStatusWithToken(token, "/wards/acute"), 401);

  await page.getByRole("link", { name: "Displays" }).click();
  await clickButton(page, "Pair a screen");
  await page.getByLabel("Name").fill("corridor");
  await page.getByLabel("Ward", { exact: true }).selectOption("acute");
  await clickButton(page, "Create");
  await site.callApi("POST", "/session/pair", { code: await readDialogSecret(page) });
  await clickButton(page, "Done");
  await getRow(page, "corridor").waitFor();
  await auditAndScreenshot(page, "admin-displays");
  await clickButton(page, "Unpair corridor");
  await clickButton(page, "Unpair");
  await page.getByText("No displays yet").waitFor();
});

test("a ward is given beds and fixed devices", async () => {
  await site.callApi("POST", "/devices", { id: "m1" });
  const page = await openPage("maya", "/admin/wards");
  await clickButton(page, "Add ward");
  await page.getByLabel("Name").fill("Intensive care");
  await page.getByLabel("Id", { exact: true }).fill("icu");
  await page.getByLabel("Beds").fill("A 1\nA 2\n");
  await page.getByLabel("Bed A 2").fill("mistyped");
  await clickButton(page, "Save");
  await page.getByText('There is no device "mistyped"').waitFor();
  await page.getByLabel("Bed A 2").fill("m1");
  await auditAndScreenshot(page, "admin-ward");
  await clickButton(page, "Save");

  await clickButton(page, "Edit Intensive care");
  await page.getByLabel("Beds").fill("A 1\nA 2\nA 3");
  await clickButton(page, "Save");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await saveScreenshots(page, "admin-wards");
  const { beds, fixed_devices } = await site.callApi("GET", "/wards/icu");
  assert.deepEqual([beds, fixed_devices], [["A 1", "A 2", "A 3"], [{ bed: "A 2", device: "m1" }]]);
});

test("a ward whose fixed devices came from an old backup asks to be confirmed", async () => {
  const page = await openPage("maya", "/admin/users");
  const restored = { id: "hdu", name: "Restored", fixed_devices: [{ bed: "1", device: "m1" }], unconfirmed: true };
  await page.route(/\/api\/v1\/wards(\?|$)/, (route) => route.fulfill({ json: { items: [restored] } }));
  await page.getByRole("main").getByRole("link", { name: "Wards" }).click();
  await page.getByRole("row", { name: /Restored.*Unconfirmed 1/ }).waitFor();
  await clickButton(page, "Edit Restored");
  await page.getByText("Saving confirms them.").waitFor();
  await auditAndScreenshot(page, "admin-ward-unconfirmed");
});

test("the audit page says who looked at a patient, what they did, and that the log is whole", async () => {
  const patient = await site.admit("acute", "1");
  const ruiPage = await openPage(await site.addUser("rui", "clinician"));
  const { request } = ruiPage;
  await ruiPage.goto("about:blank"); // an open page would add audit events of its own
  await request.get(`/api/v1/patients/${patient.id}`);
  await request.post("/api/v1/wards/acute/emergency-access", { data: { reason: INJECTION_TEXT } });
  await request.get(`/api/v1/patients/${patient.id}`);
  await waitUntil("the looks to be stored", async () => {
    return (await site.callApi("GET", `/audit?actor=user:rui&patient=${patient.id}`)).items.length === 2;
  });

  const page = await openPage("maya", `/admin/audit?patient=${patient.id}`);
  await page.getByText("OKAFOR, Ada").waitFor();
  await getRow(page, "rui").getByText("Refused").waitFor();
  await getRow(page, "Emergency access").getByRole("link", { name: "rui" }).click();
  await getRow(page, "Declare emergency").getByText(INJECTION_TEXT).waitFor();
  await auditAndScreenshot(page, "admin-audit");

  await page.getByLabel("To", { exact: true }).fill("2021-01-01");
  await clickButton(page, "Show");
  await page.getByText("Nothing is on record").waitFor();

  await clickButton(page, "Check the log");
  await clickButton(page, "Check");
  await page.getByText("The log is intact").waitFor();
  await saveScreenshots(page, "admin-verify");
  await page.getByLabel("Checkpoints that you kept").fill(`1:1:${"0".repeat(64)}`);
  await clickButton(page, "Check");
  await page.getByText("The log is not intact").waitFor();
});
