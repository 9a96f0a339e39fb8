import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { getBedTile } from "./harness/board.js";
import { auditAndScreenshot, findFreeAddress, getButton, saveScreenshots, startFixture } from "./harness/index.js";

const mllpAddress = await findFreeAddress();
const { site, openPage } = await startFixture(["--mllp", mllpAddress]);
const beds = ["1", "2", "3", "4", "5", "6", "7", "8", "9", "10", "11", "12"];
await site.callApi("POST", "/wards", { id: "icu", name: "Unit", beds });
await site.addUser("chief", "admin");
const devices = [];
for (const bed of beds.slice(0, 4)) devices.push(await site.addDevice(`m${bed}`, await site.admit("icu", bed)));

async function sendResult(device, row) {
  const timestamp = new Date().toISOString().replace(/[-:T]/g, "").replace("Z", "+0000");
  const socket = connect(Number(mllpAddress.split(":")[1]), "127.0.0.1");
  socket.write(`\vMSH|^~\\&|${device}|GH|||${timestamp}||ORU^R01|1|P|2.5\rOBR|1\rOBX||NM|${row}|||||F\r\x1c\r`);
  await once(socket, "data");
  socket.destroy();
}

const getCell = (tile, measure) => tile.locator(`.vital[data-measure="${measure}"]`);
const listCellMeasures = (tile) =>
  tile.locator(".vital").evaluateAll((cells) => cells.map((cell) => cell.dataset.measure));

test("a measure is defined, coded, limited and put on the tile, and then alerts", async () => {
  const page = await openPage("chief", "/devices/all/settings");
  const dialog = page.getByRole("dialog");
  await getButton(page, "Define a measure").press("Enter");
  const fields = {
    Name: "etco2",
    Unit: "mmol/L",
    "Lowest possible": "0",
    "Highest possible": "30",
    Label: "Lactate",
    Abbreviation: "Lac",
    "Decimal places": "1",
    "High alert at or above": "4",
    "Other HL7 codes": "LAC",
  };
  for (const [label, text] of Object.entries(fields)) await dialog.getByLabel(label, { exact: true }).fill(text);
  await getButton(dialog, "Save").press("Enter");
  await dialog.getByText(/already a measure "etco2"/).waitFor();
  await dialog.getByLabel("Name", { exact: true }).fill("lactate");
  await auditAndScreenshot(page, "measure");
  await getButton(dialog, "Save").press("Enter");
  await page.getByRole("cell", { name: "0 to 30 mmol/L" }).waitFor();

  await page.goto("/#/wards/icu");
  await getButton(page, "Layout").press("Enter");
  await dialog.getByLabel("Add a measure").selectOption("lactate");
  await getButton(dialog, "Move Lactate up").press("Enter");
  await auditAndScreenshot(page, "layout");
  await getButton(dialog, "Save").press("Enter");
  const tile = getBedTile(page, "1");
  await getCell(tile, "lactate").getByText("Lac").waitFor();
  assert.deepEqual((await listCellMeasures(tile)).slice(-2), ["lactate", "temperature"]);

  await sendResult("m1", "LAC^Lactate^L||5.26|mmol/L");
  await getCell(tile, "lactate").locator("b.tone-high").getByText("5.3", { exact: true }).waitFor();
  await tile.getByText("Lactate high").waitFor();
});

test("an alerting value, a second probe and an arterial line are on the tile in every layout", async () => {
  const usual = { heart_rate: 104, spo2: 97, respiratory_rate: 18, temperature: 37.2 };
  await devices[0].publish({ ...usual, bp: "118/76 (90)" });
  await devices[1].publish({ ...usual, bp: "118/76 (90)", abp: "62/35 (44)", etco2: 38, cvp: 9, spo2_2: 95 });
  await devices[2].publish({ ...usual, abp: "124/100 (108)", etco2: 90 });
  await devices[3].publish({ ...usual, bp: "118/76 (90)" });
  const page = await openPage("chief", "/wards/icu");
  for (const preset of ["general", "intensive_care", "children"]) {
    const { measures } = await site.callApi("PUT", "/wards/icu/layout", { preset });
    const plainTile = getBedTile(page, "4");
    await plainTile.locator(`.vital:nth-child(2)[data-measure="${measures[1]}"]`).waitFor();
    await plainTile.locator(`.vital:nth-child(${measures.length}):last-child`).waitFor();
    await getCell(getBedTile(page, "1"), "lactate").locator("b.tone-high").waitFor();
    await getCell(getBedTile(page, "2"), "arterial_systolic").locator("b.tone-high").getByText("62/35").waitFor();
    await getCell(getBedTile(page, "2"), "systolic").locator("b:not([class])").getByText("118/76").waitFor();
    await getCell(getBedTile(page, "2"), "spo2_2").getByText("95").waitFor();
    await getCell(getBedTile(page, "3"), "arterial_systolic").getByText("124/100").waitFor();
    await getCell(getBedTile(page, "3"), "etco2").locator("b.tone-high").waitFor();
    await saveScreenshots(page, `layout-${preset}`);
  }
});

test("a value that only a device's alarm names, and a second arterial line, are on the tile", async () => {
  await site.callApi("PUT", "/wards/icu/layout", { measures: ["heart_rate", "arterial_pressure"] });
  const page = await openPage("chief", "/wards/icu");
  await devices[3].publish({ abp: "120/70", arterial_pressure_2: "112/66", spo2: 93, alarm: "desaturation" });
  await getCell(getBedTile(page, "4"), "spo2").locator("b.tone-high").getByText("93").waitFor();
  await getCell(getBedTile(page, "4"), "arterial_systolic_2").getByText("112/66").waitFor();
});

test("saving limits keeps those of a measure that was defined after the page loaded", async () => {
  const page = await openPage("chief", "/devices/all/settings");
  await page.getByRole("cell", { name: "0 to 30 mmol/L" }).waitFor();
  const limits = { ketones: { high: { above: 3.125 } } };
  await site.callApi("POST", "/measures", { name: "ketones", unit: "mmol/L", min: 0, max: 10 });
  await site.callApi("PUT", "/wards/icu/limits", { limits });
  await page.goto("/#/patients/limits");
  await getButton(page, "Save limits").click();
  await page.getByText("The limits are in force.").waitFor();
  assert.deepEqual((await site.callApi("GET", "/wards/icu/limits")).limits, limits);
});
