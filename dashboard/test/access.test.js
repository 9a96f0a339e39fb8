// Tests pages after access is revoked, and validation in the audit, link and export forms.
import assert from "node:assert/strict";
import { test } from "node:test";
import { auditAndScreenshot, getButton, getLink, getRow, startFixture, waitUntil } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute" });
await site.addUser("maya", "admin", [], "Maya Lind");
const patient = await site.admit("acute", "1");

test("the only admin cannot give up the role, and a disabled admin's token is offered for revoking", async () => {
  const page = await openPage("maya", "/admin/users");
  await getButton(page, "Edit maya").click();
  await page.getByLabel("Role").selectOption("engineer");
  await getButton(page, "Save").click();
  await page.getByText(/is the only admin/).waitFor();
  await getButton(page, "Cancel").click();

  const formerAdminPage = await openPage(await site.addUser("rui", "admin", [], "Rui Costa"), "/admin/tokens");
  const response = await formerAdminPage.request.post("/api/v1/tokens", {
    data: { name: "grafana", role: "integration" },
  });
  const headers = { Authorization: `Bearer ${(await response.json()).token}` };
  await page.reload();
  await getButton(page, "Edit rui").click();
  await page.getByLabel("Disabled").check();
  await getButton(page, "Save").click();
  await page.getByText("Rui Costa is no longer an admin, but made the token grafana").waitFor();
  await auditAndScreenshot(page, "admin-orphaned-token");
  await getButton(page, "Revoke grafana").click();
  await getButton(page, "Revoke").click();
  await getButton(page, "Revoke grafana").waitFor({ state: "detached" });
  assert.equal((await fetch(`${site.url}/api/v1/wards`, { headers })).status, 401);
});

test("an open list loses its names when its user is disabled or loses the ward", async () => {
  const pages = {};
  for (const user of ["ines", "omar"]) {
    pages[user] = await openPage(await site.addUser(user, "clinician", ["acute"]), "/patients");
    await pages[user].getByText("OKAFOR, Ada").waitFor();
  }
  await site.callApi("PUT", "/users/ines", { role: "clinician", wards: ["acute"], disabled: true });
  await site.callApi("PUT", "/users/omar", { role: "clinician", wards: ["surgery"] });
  await pages.ines.getByRole("heading", { name: "Sign in" }).waitFor();
  for (const page of Object.values(pages)) await page.getByText("OKAFOR, Ada").waitFor({ state: "detached" });
});

test("the audit page finds a full name and a token's name, refuses a misspelt one, and says when a list is cut", async () => {
  for (let bed = 2; bed <= 11; bed++) await site.admit("acute", String(bed));
  await waitUntil("the log to be stored", async () => (await site.callApi("GET", "/audit?actor=rui")).items.length);
  const page = await openPage("maya", "/admin/audit");
  async function filterByActor(text) {
    await page.getByLabel("User, token or display").fill(text);
    await getButton(page, "Show").click();
    await page.waitForURL((url) => new URLSearchParams(url.hash.split("?")[1]).get("actor") === text);
  }
  await filterByActor("mayaa");
  await page.getByText(/No user, token, display, device or feed is called "mayaa"/).waitFor();
  await filterByActor("rui costa");
  await getLink(getRow(page, "Add token"), "rui").first().waitFor();
  await filterByActor("admin.token");
  await getLink(page, "token:admin.token").first().waitFor();

  await page.getByLabel("Patient", { exact: true }).fill("okafor");
  await getButton(page, "Show").click();
  await page.getByText("More patients match").waitFor();
  await auditAndScreenshot(page, "admin-audit-matches");
});

test("a link that starts in the future and an export that runs backwards are refused with the reason", async () => {
  await site.callApi("POST", "/devices", { id: "m1" });
  const page = await openPage("maya", `/patients/${patient.id}`, { timezoneId: "UTC" });
  const formatHoursFromNow = (hours) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(0, 16);
  await getButton(page, "Link a device").click();
  await page.getByLabel("Device id").fill("m1");
  await page.getByLabel("Record number on the wristband").fill(patient.mrn);
  await page.getByLabel("The name and date of birth match too").check();
  await page.getByText("It has been on the patient since earlier").click();
  await page.getByLabel("Since").fill(formatHoursFromNow(10));
  await getButton(page, "Link").click();
  await page.getByText(/is in the future/).waitFor();
  await auditAndScreenshot(page, "link-future");
  assert.deepEqual((await site.callApi("GET", `/patients/${patient.id}/links`)).items, []);
  await getButton(page, "Cancel").click();

  await getButton(page, "Export").click();
  await page.getByLabel("From").fill(formatHoursFromNow(-1));
  await page.getByLabel("Until").fill(formatHoursFromNow(-2));
  await getButton(page, "Download CSV").click();
  await page.getByText("The period must start before it ends.").waitFor();
});
