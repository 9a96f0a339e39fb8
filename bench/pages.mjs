// Given a site's URL and some pages, prints the milliseconds from opening each until it has painted what it loads.
import { launchBrowser, VIEWPORTS } from "../dashboard/test/harness/browser.js";

const [url, ...paths] = process.argv.slice(2);
const browser = await launchBrowser();
const context = await browser.newContext({ viewport: VIEWPORTS.desktop });
await context.addCookies([{ name: "wardwire_session", value: process.env.SITE_SESSION, url }]);
await context.addInitScript(() => {
  window.painted = new Promise(function look(resolve) {
    // A timer set in a frame's callback runs once that frame has been painted.
    if (document.querySelector("h1") && !document.querySelector(".loading")) setTimeout(() => resolve(performance.now()));
    else requestAnimationFrame(() => look(resolve));
  });
});

const page = await context.newPage();
await page.goto(url); // so that the first page does not pay for the browser's start
for (const path of paths) {
  await page.goto("about:blank");
  await page.goto(`${url}/#${path}`);
  console.log(path, await page.evaluate("window.painted"));
  const problems = await page.locator(".notice.tone-danger, input[type=password]:visible").allTextContents();
  if (problems.length > 0) throw new Error(`${path} did not load: ${problems}`);
}
await browser.close();
