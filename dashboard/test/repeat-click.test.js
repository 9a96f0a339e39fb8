// The second half of a double click or a double tap never activates another control.
import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile } from "./harness/board.js";
import { getButton, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2", "3", "4", "5", "6"] });
await site.addUser("ines", "clinician", ["acute"]);
const patient = await site.admit("acute", "1");

async function getCentre(locator) {
  const { x, y, width, height } = await locator.boundingBox();
  return [x + width / 2, y + height / 2];
}

/** Opens a bed's dialog over a link that fills the window, so that the link is behind Close in any layout. */
async function openDialogOverLink() {
  const page = await openPage("ines", "/wards/acute");
  await getButton(page, "Bed 1: details").click();
  await getButton(page, "Close").waitFor();
  await page.evaluate(() => {
    const link = Object.assign(document.createElement("a"), { href: "#/admit", ariaLabel: "Admit" });
    Object.assign(link.style, { position: "fixed", inset: 0, zIndex: 1000 });
    document.body.append(link);
  });
  return page;
}

async function sendSecondClick(page) {
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

test("no control takes the position of Back now", async () => {
  await site.callApi("PUT", `/patients/${patient.id}/away`, { minutes: 15 });
  const page = await openPage("ines", "/wards/acute");
  await getButton(page, "Bed 1: details").click();
  const centre = await getCentre(getButton(page, "Back now"));
  await page.mouse.click(...centre);
  await getBedTile(page, 1).getByText("Away until").waitFor({ state: "detached" });
  assert.equal(await page.evaluate(([x, y]) => document.elementFromPoint(x, y).textContent, centre), "Back now");
});

test("a double click on a dialog's Close does not open the link behind it", async () => {
  const page = await openDialogOverLink();
  const centre = await getCentre(getButton(page, "Close"));
  await getButton(page, "Close").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  await sendSecondClick(page);
  assert.equal(await page.evaluate("location.hash"), "#/wards/acute");

  await page.mouse.click(...centre);
  await page.waitForURL(/#\/admit/);
});

test("a double tap on a dialog's Close does not open the link behind it", async () => {
  const page = await openDialogOverLink();
  // The taps are dispatched by script, to count each as a first click, and to fix the time between them.
  const hashes = await getButton(page, "Close").evaluate(async (closeButton) => {
    const { x, y, width, height } = closeButton.getBoundingClientRect();
    const [clientX, clientY] = [x + width / 2, y + height / 2];
    const found = [];
    for (const timeStamp of [1000, 1200, 2000]) {
      const target = document.elementFromPoint(clientX, clientY);
      const options = { bubbles: true, cancelable: true, clientX, clientY, detail: 1, pointerType: "touch" };
      target.dispatchEvent(new PointerEvent("pointerdown", options));
      const click = new MouseEvent("click", options);
      target.dispatchEvent(Object.defineProperty(click, "timeStamp", { value: performance.timeOrigin + timeStamp }));
      do await new Promise(requestAnimationFrame);
      while (closeButton.isConnected);
      found.push(location.hash.split("?")[0]);
    }
    return found;
  });
  assert.deepEqual(hashes, ["#/wards/acute", "#/wards/acute", "#/admit"]);
});
