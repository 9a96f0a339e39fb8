// Starts the wardwire binary, and calls it as API clients and devices do.
import { execFile, execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { request } from "node:https";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

/** The timeout of every wait in the tests. It is long, so that a loaded machine does not fail them. */
export const WAIT_TIMEOUT_MS = 60_000;
export const PASSWORD = "correct horse battery";
export const usesExternalServers = Boolean(process.env.SITE_AMQP);

const temporaryDirectory = mkdtempSync(join(tmpdir(), "wardwire-pages-"));
const childProcesses = new Set();

/** Kills every child process that this module started. */
export function killChildProcesses() {
  for (const child of childProcesses) child.kill("SIGKILL");
}

process.on("exit", () => {
  killChildProcesses();
  rmSync(temporaryDirectory, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** The path of the wardwire binary. It is built here unless SITE_PROGRAM names one, as `npm test` does. */
export const binaryPath = process.env.SITE_PROGRAM ?? join(temporaryDirectory, "wardwire");
if (!process.env.SITE_PROGRAM) {
  const cwd = fileURLToPath(new URL("../../..", import.meta.url));
  execFileSync("go", ["build", "-o", binaryPath, "./cmd/wardwire"], { cwd, stdio: "inherit" });
}

/** Polls condition until it returns a truthy value, and returns that value. It throws after WAIT_TIMEOUT_MS. */
export async function waitUntil(description, condition) {
  for (const deadline = Date.now() + WAIT_TIMEOUT_MS; Date.now() < deadline; await sleep(50)) {
    const result = await condition();
    if (result) return result;
  }
  throw new Error(`timed out waiting for ${description}`);
}

let lastPort = 10_000 + (process.pid % 500) * 10;

/**
 * Returns a free loopback address, never the same one twice. Its port is below the ephemeral range, so it stays free
 * across a restart.
 */
export async function findFreeAddress() {
  for (;;) {
    const port = ++lastPort;
    const probe = createServer().listen(port, "127.0.0.1");
    const isFree = await once(probe, "listening").catch(() => false);
    await new Promise((resolve) => probe.close(resolve));
    if (isFree) return `127.0.0.1:${port}`;
  }
}

/** A `wardwire serve` process, which keeps its ports across restarts. */
export class Site {
  log = "";

  /** Starts a server with additional flags. Pass another Site's dataDirectory to add a process to that site. */
  static async start(flags = [], dataDirectory = mkdtempSync(join(temporaryDirectory, "site-"))) {
    const site = new Site();
    const http = await findFreeAddress();
    const mqtt = await findFreeAddress();
    const https = await findFreeAddress();
    Object.assign(site, { dataDirectory, url: `http://${http}`, mqtt, https });
    site.args = ["serve", "--data", dataDirectory, "--http", http, "--mqtt", mqtt, "--https", https, ...flags];
    if (usesExternalServers) site.args.push("--amqp", process.env.SITE_AMQP, "--mongo", process.env.SITE_MONGO);
    await site.restart();
    site.token = readFileSync(join(dataDirectory, "admin.token"), "utf8").trim();
    return site;
  }

  async restart() {
    await this.kill();
    this.process = spawn(binaryPath, this.args);
    childProcesses.add(this.process);
    for (const output of [this.process.stdout, this.process.stderr]) output.on("data", (chunk) => (this.log += chunk));
    await waitUntil("the server to be ready", async () => {
      if (this.process.exitCode !== null) throw new Error(`the server exited:\n${this.log}`);
      return (await fetch(`${this.url}/readyz`).catch(() => undefined))?.ok;
    });
  }

  async kill() {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
    childProcesses.delete(this.process);
  }

  /** Calls a path under /api/v1 as an admin, and throws unless it succeeds. */
  async callApi(method, path, body) {
    const headers = { Authorization: `Bearer ${this.token}`, "Content-Type": "application/json" };
    const response = await fetch(`${this.url}/api/v1${path}`, { method, headers, body: JSON.stringify(body) });
    const responseText = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${responseText}`);
    return responseText && JSON.parse(responseText);
  }

  /** Runs a wardwire command against the site, and returns what it printed. */
  async runCommand(...args) {
    const env = { ...process.env, WARDWIRE_URL: this.url, WARDWIRE_DATA: this.dataDirectory };
    const execution = promisify(execFile)(binaryPath, args, { env });
    childProcesses.add(execution.child);
    return (await execution).stdout;
  }

  /** Creates a user whose password is PASSWORD, and returns their id. */
  async addUser(id, role, wards, name = id) {
    return (await this.callApi("POST", "/users", { id, name, role, wards, password: PASSWORD })).id;
  }

  /** Admits a new patient to an existing ward, and returns the patient. details overrides the default identity. */
  admit(ward, bed, details) {
    const defaults = {
      mrn: randomUUID().slice(0, 8),
      family_name: "Okafor",
      given_name: "Ada",
      birth_date: "1950-06-15",
    };
    return this.callApi("POST", "/patients", { ...defaults, ward, bed, ...details });
  }

  /** Registers a device, and links it to a patient if one is given. Its publish sends a payload over mutual TLS. */
  async addDevice(id, patient) {
    const outputDirectory = mkdtempSync(join(temporaryDirectory, "device-"));
    await this.runCommand("device", "add", id, "--out", outputDirectory);
    if (patient) await this.callApi("POST", `/patients/${patient.id}/links`, { device: id });
    const [cert, key, ca] = [`${id}.crt`, `${id}.key`, "ca.crt"].map((name) =>
      readFileSync(join(outputDirectory, name)),
    );
    const post = async (payload, subject = id, topic = "readings") => {
      const httpRequest = request(`https://${this.https}/devices/${subject}/${topic}`, {
        method: "POST",
        cert,
        key,
        ca,
      });
      const [response] = await once(httpRequest.end(JSON.stringify(payload)), "response");
      return { status: response.statusCode, body: await text(response) };
    };
    const publish = async (payload, topic) => {
      const { status, body } = await post(payload, id, topic);
      if (status !== 202) throw new Error(`publish as ${id}: ${status} ${body}`);
    };
    return { id, post, publish, publishWaveforms: (payload) => publish(payload, "waveforms") };
  }
}
