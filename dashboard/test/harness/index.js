import assert from "node:assert/strict";
import { after, afterEach } from "node:test";
import { createPage, launchBrowser, signIn } from "./browser.js";
import { killChildProcesses, Site } from "./site.js";

export { auditAndScreenshot, getButton, getLink, getRow, saveScreenshots, VIEWPORTS } from "./browser.js";
export { findFreeAddress, PASSWORD, Site, usesExternalServers, waitUntil } from "./site.js";

/**
 * Starts the server, with flags, and the browser that a file's tests share. `openPage(user, path)` opens a page in a
 * new context, signed in unless user is null. After each test the pages are closed, and any entry in page.violations
 * fails it.
 */
export async function startFixture(flags) {
  const [site, browser] = await Promise.all([Site.start(flags), launchBrowser()]);
  const pages = [];

  afterEach(async () => {
    const closedPages = pages.splice(0);
    await Promise.all(closedPages.map((page) => page.isClosed() || page.unrouteAll({ behavior: "ignoreErrors" })));
    await Promise.all(closedPages.map((page) => page.context().close()));
    assert.deepEqual(
      closedPages.flatMap((page) => page.violations),
      [],
    );
  });
  after(() => browser.close().finally(killChildProcesses));

  /** The options are those of Playwright's newContext, and `prepare(page)`, which runs before the page loads. */
  async function openPage(user, path = "/", { prepare, ...options } = {}) {
    const page = await createPage(browser, site, options);
    pages.push(page);
    if (user !== null) await signIn(page, site, user);
    await prepare?.(page);
    await page.goto(`/#${path}`);
    return page;
  }
  return { site, openPage };
}
