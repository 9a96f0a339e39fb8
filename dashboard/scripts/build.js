// Bundles src into dist. With --check, it writes nothing, and fails if dist differs from a fresh build.
import { createHash } from "node:crypto";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

process.chdir(fileURLToPath(new URL("..", import.meta.url)));

const areas = readdirSync("src/areas").sort();
const entryLines = [
  'import { startApp } from "./src/shell/app";',
  ...areas.map((name, i) => `import area${i} from "./src/areas/${name}";`),
  `startApp([${areas.map((_, i) => `area${i}`)}]);`,
];
const { outputFiles } = await build({
  absWorkingDir: process.cwd(),
  stdin: { contents: entryLines.join("\n"), resolveDir: "." },
  outfile: "dist/app.js",
  assetNames: "[name]",
  loader: { ".woff2": "file" },
  target: ["chrome114", "firefox125", "safari17"],
  format: "esm",
  bundle: true,
  minify: true,
  write: false,
});

const files = new Map(outputFiles.map((file) => [basename(file.path), Buffer.from(file.contents)]));
for (const name of ["index.html", "icon.svg"]) files.set(name, readFileSync(join("src", name)));
const licenceNotices = Object.keys(JSON.parse(readFileSync("package.json")).dependencies).map(
  (name) => `${name}\n\n${readFileSync(join("node_modules", name, "LICENSE"))}`,
);
files.set("licences.txt", Buffer.from(licenceNotices.join("\n\n")));

// An open page compares this digest with the server's to detect an upgrade: see src/shell/upgrade.tsx.
const digest = createHash("sha256")
  .update(Buffer.concat([...files.values()]))
  .digest("hex")
  .slice(0, 16);
files.set("app.js", Buffer.from(`const BUILD="${digest}";${files.get("app.js")}`));
files.set("app.css", Buffer.from(`${files.get("app.css")}:root{--build:${digest}}\n`));
files.set("build.txt", Buffer.from(digest));

if (process.argv.includes("--check")) {
  const existingFiles = readdirSync("dist");
  if (
    existingFiles.length !== files.size ||
    existingFiles.some((name) => !files.get(name)?.equals(readFileSync(`dist/${name}`)))
  ) {
    console.error("dist is not what src builds: run `npm run build`, and commit dist");
    process.exit(1);
  }
} else {
  rmSync("dist", { recursive: true, force: true });
  mkdirSync("dist");
  for (const [name, contents] of files) writeFileSync(`dist/${name}`, contents);
}
