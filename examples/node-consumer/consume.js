// Prints each vital sign that reaches Wardwire, as a line of JSON.
// docs/queue.md describes the exchange, and docs/formats.md the message.
import amqp from "amqplib";

const exchange = "wardwire.copies.monitor";

function exitWithError(reason) {
  console.error(reason);
  process.exit(1);
}

function printReadings(message) {
  if (message.format !== 1) exitWithError(`cannot read format ${message.format}; update this program`);
  for (const { device, time, values, doubtful = [] } of message.readings ?? []) {
    for (const [measure, value] of Object.entries(values)) {
      // A doubtful value may be in any unit, and null means that the probe is off.
      if (value === null || doubtful.includes(measure)) continue;
      console.log(JSON.stringify({ device, time: new Date(time), measure, value }));
    }
  }
}

const url = process.env.WARDWIRE_AMQP ?? exitWithError("set WARDWIRE_AMQP to the URL of a RabbitMQ node");
if (!URL.canParse(url)) exitWithError("WARDWIRE_AMQP is not a URL; write amqp://user:password@host:5672/vhost");

const connection = await amqp.connect(url).catch((error) => exitWithError(`cannot reach RabbitMQ: ${error.message}`));
connection.on("error", (error) => exitWithError(`lost RabbitMQ: ${error.message}`));
connection.on("close", () => exitWithError("RabbitMQ closed the connection"));

const channel = await connection.createChannel();
await channel.assertExchange(exchange, "fanout", { durable: true });
// Always bound the queue: one that fills the server's memory or disk stops every publisher.
const { queue } = await channel.assertQueue("", {
  exclusive: true,
  arguments: { "x-max-length-bytes": 64 * 1024 * 1024 },
});
await channel.bindQueue(queue, exchange, "");
await channel.prefetch(16);
await channel.consume(queue, (delivery) => {
  if (delivery === null) exitWithError("the queue was deleted");
  printReadings(JSON.parse(delivery.content));
  channel.ack(delivery);
});
console.error("waiting for readings");
