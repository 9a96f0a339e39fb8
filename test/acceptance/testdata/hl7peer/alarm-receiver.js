// Usage: node alarm-receiver.js PORT
// Prints "listening", and then each PCD-04 message as a line of JSON, as this
// library reads it. The library answers AA unless the handler throws.
import { HL7Server } from "hl7v2-net";

const server = HL7Server.createServer();
server.use(({ message }) => {
  const [pid, pv1, obr] = ["PID", "PV1", "OBR"].map((name) => message.getSegment(name));
  const rows = message.segments.filter((segment) => segment.segmentType === "OBX");
  const summary = {
    type: message.messageType,
    profile: message.header.field(21).getValue(1),
    patient: pid.field(5).getValue(1, 1) ?? "",
    bed: pv1.field(3).getValue(3) ?? "",
    alarm: obr.field(3).getValue(1),
    parent: obr.field(29).getValue(2, 1) ?? "",
    rows: rows.map((obx) => `${obx.field(4).getValue()} ${obx.field(3).getValue(1)} ${obx.field(5).getValue()}`),
  };
  console.log(JSON.stringify(summary));
});
await server.listen(Number(process.argv[2]), "127.0.0.1");
console.log("listening");
