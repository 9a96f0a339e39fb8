// Sends one reading with MQTT.js, by the outbox rule.
//
//   node publish.js HOST:PORT DIR ID
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import mqtt from "mqtt";

const [hubAddress, credentialsDirectory, id] = process.argv.slice(2);
const [ca, cert, key] = ["ca.crt", `${id}.crt`, `${id}.key`].map((name) => readFileSync(join(credentialsDirectory, name)));

// A reading is timestamped when it is measured. A real device stores the outbox on disk.
const outbox = [{ time: new Date().toISOString(), temperature: 36.8 }];

/** Publishes every reading in the outbox over one connection, and throws if the connection fails. */
async function flushOutbox() {
  // Unacknowledged readings are resent from the outbox, so the library's automatic reconnection is disabled.
  const client = await mqtt.connectAsync(`mqtts://${hubAddress}`, { ca, cert, key, reconnectPeriod: 0 }, false);
  const connectionLost = new Promise((_, reject) => {
    client.on("close", () => reject(new Error("the connection was lost")));
    client.on("error", reject);
  });
  try {
    client.on("message", (_, problem) => console.error(`the hub says: ${problem}`));
    await Promise.race([client.subscribeAsync(`devices/${id}/errors`), connectionLost]);
    while (outbox.length > 0) {
      await Promise.race([client.publishAsync(`devices/${id}/readings`, JSON.stringify(outbox[0]), { qos: 1 }), connectionLost]);
      outbox.shift();
    }
  } finally {
    client.end(outbox.length > 0);
  }
}

while (outbox.length > 0) {
  await flushOutbox().catch((error) => {
    console.error(`will try again: ${error.message}`);
    return sleep(1000 + Math.random() * 2000);
  });
}
console.log("acknowledged");
