// Usage: node peer.js MLLP_PORT RESULTS_PORT FAMILY GIVEN
// Admits a patient, then prints the acknowledgement and the first result, each
// as a line of JSON, as this library reads them.
import { HL7Message } from "hl7v2";
import { Hl7Client, HL7Server } from "hl7v2-net";

const [mllpPort, resultsPort, family, given] = process.argv.slice(2);
const print = (object) => console.log(JSON.stringify(object));

const server = HL7Server.createServer();
server.use(({ message }) => {
  const pid = message.getSegment("PID");
  const rows = message.segments.filter((segment) => segment.segmentType === "OBX");
  print({
    type: message.messageType,
    version: message.version,
    patient: [pid.field(3).getValue(1), pid.field(5).getValue(1, 1), pid.field(5).getValue(2)],
    bed: message.getSegment("PV1").field(3).getValue(3),
    rows: rows.map((obx) =>
      [obx.field(3).getValue(1), obx.field(5).getValue(), obx.field(6).getValue(1), obx.field(11).getValue(), obx.field(18).getValue(1)].join(" "),
    ),
    time: rows[0].field(14).toHL7String(),
  });
});
await server.listen(Number(resultsPort), "127.0.0.1");

const adt = new HL7Message("2.5");
adt.header.field(3).setValue("NODE");
adt.header.field(9).fromHL7String("ADT^A01^ADT_A01");
adt.header.field(10).setValue("N1");
adt.header.field(18).setValue("UNICODE UTF-8");
const pid = adt.addSegment("PID");
pid.field(3).setValue("0042", 1);
pid.field(5).setValue(family, 1, 1);
pid.field(5).setValue(given, 2);
adt.addSegment("PV1").field(3).fromHL7String("node^^1");

const client = Hl7Client.createClient({ host: "127.0.0.1", port: Number(mllpPort) });
await client.connect();
const msa = (await client.sendMessageWaitAck(adt)).getSegment("MSA");
print({ code: msa.field(1).getValue(), control: msa.field(2).getValue() });
