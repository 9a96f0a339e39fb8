// An audio server for Firefox, which keeps every AudioContext suspended on a machine with no output device.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { waitUntil } from "./site.js";

/** Starts a private PulseAudio that discards its output. `address` is the value for PULSE_SERVER. */
export async function startAudioServer() {
  const directory = mkdtempSync(join(tmpdir(), "wardwire-audio-"));
  const socket = join(directory, "socket");
  const modules = ["module-null-sink", `module-native-protocol-unix auth-anonymous=1 socket=${socket}`];
  const server = spawn(
    process.env.SITE_PULSEAUDIO,
    ["-n", "--exit-idle-time=-1", "--use-pid-file=no", ...modules.map((module) => `--load=${module}`)],
    { env: { HOME: directory, XDG_RUNTIME_DIR: directory }, stdio: "ignore" },
  );
  const exited = once(server, "exit");
  process.on("exit", () => {
    server.kill("SIGKILL");
    rmSync(directory, { recursive: true, force: true });
  });
  await waitUntil("PulseAudio to listen", () => existsSync(socket));
  return { address: `unix:${socket}`, stop: () => server.kill() && exited };
}
