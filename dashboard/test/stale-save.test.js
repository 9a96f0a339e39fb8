import assert from "node:assert/strict";
import { test } from "node:test";
import { auditAndScreenshot, getButton, getRow, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute", beds: ["1", "2"] });
await site.callApi("POST", "/devices", { id: "m1" });
await site.callApi("PUT", "/models/acme", {});
await site.addUser("first", "admin");
await site.addUser("second", "admin");
await site.addUser("leaver", "clinician", ["acute"]);

/**
 * Two users open the same form. The second saves an edit, and then the first types a value and saves twice.
 * Returns the resource as it is afterwards.
 */
async function editConcurrently({
  name,
  path,
  resource,
  openForm,
  submit = "Save",
  otherEdit,
  label,
  value,
  expected,
}) {
  const [page, otherPage] = await Promise.all([openPage("first", path), openPage("second", path)]);
  const save = async (from) => {
    const pending = from.waitForResponse((response) => response.request().method() === "PUT");
    await getButton(from, submit).click();
    const response = await pending;
    assert.equal(response.status(), 200);
    assert.match(response.request().headers()["if-match"], /^"\w+"$/);
  };
  await Promise.all([page, otherPage].map((each) => openForm?.(each)));
  const field = page.getByLabel(label, { exact: true });
  await field.fill(value);
  await otherEdit(otherPage);
  await save(otherPage);
  const saved = await site.callApi("GET", resource);

  await getButton(page, submit).click();
  await page.getByRole("alert").getByText(expected).waitFor();
  assert.equal(await field.inputValue(), value);
  assert.deepEqual(await site.callApi("GET", resource), saved);
  await auditAndScreenshot(page, `stale-${name}`);
  await save(page);
  return site.callApi("GET", resource);
}

test("a stale Edit user does not enable a disabled user", async () => {
  const user = await editConcurrently({
    name: "user",
    path: "/admin/users",
    resource: "/users/leaver",
    openForm: (page) => getButton(page, "Edit leaver").click(),
    otherEdit: (page) => page.getByLabel(/^Disabled/).check(),
    label: "Full name",
    value: "Lee Leaver",
    expected: "Disabled: was no, now yes.",
  });
  assert.deepEqual([user.name, user.disabled, user.wards], ["Lee Leaver", true, ["acute"]]);
});

test("a stale Edit ward keeps a device that was fixed to a bed", async () => {
  const ward = await editConcurrently({
    name: "ward",
    path: "/admin/wards",
    resource: "/wards/acute",
    openForm: (page) => getButton(page, "Edit Acute").click(),
    otherEdit: (page) => page.getByLabel("Bed 1").fill("m1"),
    label: "Name",
    value: "Acute medicine",
    expected: "Fixed devices: added bed 1, device m1.",
  });
  assert.deepEqual([ward.name, ward.fixed_devices], ["Acute medicine", [{ bed: "1", device: "m1" }]]);
});

test("a stale Edit model keeps new intervals", async () => {
  const model = await editConcurrently({
    name: "model",
    path: "/devices/all/models",
    resource: "/models/acme",
    openForm: (page) => getButton(getRow(page, "acme"), "Edit").click(),
    async otherEdit(page) {
      await page.getByText("Reporting intervals").click();
      await page.locator('[name="every heart_rate"]').fill("30");
    },
    label: "Time zone",
    value: "Europe/London",
    expected: "was not set, now 30 s.",
  });
  assert.deepEqual([model.profile.zone, model.intervals], ["Europe/London", { heart_rate: 30 }]);
});

test("stale ward limits keep a new limit, and say which one they replace", async () => {
  const label = "Heart rate, medium alert at or above";
  const policy = await editConcurrently({
    name: "limits",
    path: "/patients/limits?ward=acute",
    resource: "/wards/acute/limits",
    submit: "Save limits",
    async otherEdit(page) {
      await page.getByLabel(label).fill("125");
      await page.getByLabel("Heart rate, medium alert at or below").fill("48");
    },
    label,
    value: "120",
    expected: /medium, above: was not set, now 125 .*Your value will replace theirs/,
  });
  assert.deepEqual(policy.limits, { heart_rate: { medium: { above: 120, below: 48 } } });
});

test("a change between the form's read and its write is shown too", async () => {
  const page = await openPage("first", "/admin/users");
  await getButton(page, "Edit second").click();
  await page.route("**/users/second", async (route) => {
    if (route.request().method() === "PUT")
      await site.callApi("PUT", "/users/second", { name: "Renamed", role: "admin" });
    await route.continue();
  });
  await getButton(page, "Save").click();
  await page.getByText("Name: was second, now Renamed.").waitFor();
});
