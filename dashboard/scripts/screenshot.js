// Regenerates docs/images/board.png from the demo's intensive care board, once the demo has raised a heart rate alert.
import { spawn } from "node:child_process";
import { fileURLToPath } from "node:url";
import { createPage, launchBrowser } from "../test/harness/browser.js";
import { binaryPath, waitUntil } from "../test/harness/site.js";

const demo = spawn(binaryPath, ["demo"], { stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => demo.kill());
let output = "";
demo.stdout.on("data", (text) => (output += text));
const [link] = await waitUntil("the demo's link", () => output.match(/http\S+(?=\n)/));

const browser = await launchBrowser();
const options = {
  viewport: { width: 1600, height: 900 },
  colorScheme: "dark",
  reducedMotion: "reduce",
  permissions: ["screen-wake-lock"],
};
const page = await createPage(browser, { url: new URL(link).origin }, options);
await page.goto(link);
await page.goto("/#/wards/icu");
await page.getByRole("heading", { name: "Intensive care" }).click(); // the click is the user activation that unblocks audio
await page.locator(".tile:has(.trace-stack) .vital-rate b[class]").waitFor({ timeout: 10 * 60_000 });
await page.waitForTimeout(5000); // the sweep draws the arrhythmia
await page.screenshot({ path: fileURLToPath(new URL("../../docs/images/board.png", import.meta.url)) });
await browser.close();
process.exit();
