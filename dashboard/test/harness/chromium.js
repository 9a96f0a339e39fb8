// Locates the Chromium executable. Run as a script, it exits with status 1 if there is none.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

const EXECUTABLE_NAMES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"];
const candidatePaths = process.env.PATH.split(delimiter).flatMap((directory) =>
  EXECUTABLE_NAMES.map((name) => join(directory, name)),
);

export const executablePath = process.env.WARDWIRE_TEST_CHROMIUM || candidatePaths.find(existsSync);

if (!executablePath) {
  console.error("put chromium on PATH, or name it in WARDWIRE_TEST_CHROMIUM");
  process.exit(1);
}
