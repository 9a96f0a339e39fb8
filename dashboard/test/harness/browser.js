import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";
import { executablePath } from "./chromium.js";
import { usesExternalServers, WAIT_TIMEOUT_MS } from "./site.js";

export const VIEWPORTS = {
  wall: { width: 1920, height: 1080 },
  desktop: { width: 1366, height: 850 },
  tablet: { width: 820, height: 1180 },
  phone: { width: 390, height: 844 },
};

// Chromium renders each window's address bar as web pages, which costs more CPU than the dashboard, so these are
// disabled.
const BROWSER_UI_FEATURES = [
  "WebUIOmniboxPopup",
  "WebUIOmniboxAimPopup",
  "WebUIOmniboxFullPopup",
  "InitialWebUI",
  "PreloadTopChromeWebUI",
];
// --disable-features overrides Playwright's own list, so this repeats the entries that prevent lost input, broken
// contexts and requests to other hosts.
const PLAYWRIGHT_DISABLED_FEATURES = [
  "AvoidUnnecessaryBeforeUnloadCheckSync",
  "DestroyProfileOnBrowserClose",
  "PaintHolding",
  "HttpsUpgrades",
  "HttpsFirstBalancedModeAutoEnable",
  "MediaRouter",
  "OptimizationHints",
  "NetworkTimeServiceQuerying",
  "AimEnabled",
  "PreconnectToSearch",
];

export const launchBrowser = () =>
  chromium.launch({
    executablePath,
    args: [`--disable-features=${[...BROWSER_UI_FEATURES, ...PLAYWRIGHT_DISABLED_FEATURES]}`],
  });

/**
 * Opens a page in a new browser context. page.violations collects uncaught errors, CSP violations and third-party
 * requests.
 */
export async function createPage(browser, site, options) {
  const context = await browser.newContext({ baseURL: site.url, viewport: VIEWPORTS.desktop, ...options });
  context.setDefaultTimeout(WAIT_TIMEOUT_MS);
  const page = await context.newPage();
  page.violations = [];
  page.on("pageerror", (error) => page.violations.push(`uncaught: ${error.stack}`));
  page.on(
    "console",
    (message) => /Content.Security.Policy/.test(message.text()) && page.violations.push(message.text()),
  );
  page.on("request", (request) => {
    const isFirstParty = new URL(request.url()).origin === site.url || request.url().startsWith("data:");
    // Navigations are exempt, because single sign-on redirects to the identity provider.
    if (!isFirstParty && !request.isNavigationRequest()) page.violations.push(`third-party request: ${request.url()}`);
  });
  return page;
}

/** Signs page's browser context in as user, with a one-time sign-in link. */
export async function signIn(page, site, user) {
  const link = await site.callApi("POST", "/sign-in-links", { user });
  await page.request.get(link.path, { maxRedirects: 0 });
}

export const getButton = (scope, name) => scope.getByRole("button", { name, exact: true });
export const getLink = (scope, name) => scope.getByRole("link", { name, exact: true });
export const getRow = (scope, text) => scope.getByRole("row").filter({ hasText: text });

async function setColourScheme(page, colorScheme) {
  await page.emulateMedia({ colorScheme });
  await page.locator(`html[data-theme=${colorScheme}]`).waitFor({ state: "attached" });
}

/** Fails if axe reports a serious or critical violation. The dark theme is checked only for colour contrast. */
async function assertAccessible(page) {
  if (!(await page.evaluate("'axe' in window"))) {
    // The minified file is read as text: importing the package would make Node parse it in every test process.
    await page.evaluate(readFileSync(new URL(import.meta.resolve("axe-core/axe.min.js")), "utf8"));
  }
  for (const [scheme, options] of [
    ["dark", { runOnly: ["color-contrast"] }],
    ["light", {}],
  ]) {
    await setColourScheme(page, scheme);
    const { violations } = await page.evaluate(
      (axeOptions) => window.axe.run({ ...axeOptions, resultTypes: ["violations"] }),
      options,
    );
    const severeViolations = violations.filter(
      (violation) => violation.impact === "serious" || violation.impact === "critical",
    );
    assert.deepEqual(
      severeViolations.flatMap((violation) =>
        violation.nodes.map((node) => `${scheme}: ${node.html} ${node.failureSummary}`),
      ),
      [],
    );
  }
}

/** Saves light and dark screenshots of page for each VIEWPORTS name in $SCREENSHOTS, such as "desktop,phone". */
export async function saveScreenshots(page, name) {
  const viewportNames = process.env.SCREENSHOTS?.match(/\w+/g) ?? [];
  const originalViewport = page.viewportSize();
  for (const size of viewportNames) {
    await page.setViewportSize(VIEWPORTS[size]);
    for (const scheme of ["dark", "light"]) {
      await setColourScheme(page, scheme);
      const path = fileURLToPath(new URL(`../../screenshots/${name}-${size}-${scheme}.png`, import.meta.url));
      await page.screenshot({ path, fullPage: true, animations: "disabled" });
    }
  }
  await page.setViewportSize(originalViewport);
}

/**
 * Runs the accessibility audit and saves screenshots. It is skipped on external servers, where the markup is the same.
 */
export async function auditAndScreenshot(page, name) {
  if (usesExternalServers) return;
  await assertAccessible(page);
  await saveScreenshots(page, name);
}
