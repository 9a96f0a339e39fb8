// Pages through a patient's Observations with an independent FHIR client, and
// checks every resource with an independent validator. Prints what it saw.
//
//   node check.js BASE TOKEN PATIENT PROFILES_FOLDER
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { indexStructureDefinitionBundle, validateResource } from "@medplum/core";
import { readJson } from "@medplum/definitions";
import { Client } from "fhir-kit-client";

const [baseUrl, bearerToken, patient, folder] = process.argv.slice(2);

indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
const profiles = new Map(
  readdirSync(folder)
    .filter((name) => name.startsWith("StructureDefinition-"))
    .map((name) => JSON.parse(readFileSync(join(folder, name), "utf8")))
    .map((profile) => [profile.url, profile]),
);
const vitalSigns = "http://hl7.org/fhir/StructureDefinition/vitalsigns";

// The validator cannot follow a slice within a slice, and so refuses even HL7's
// own blood pressure example. This says the same of each component as a pattern.
const { snapshot } = profiles.get("http://hl7.org/fhir/StructureDefinition/bp");
const element = (id) => snapshot.element.find((e) => e.id === `Observation.component${id}`);
element("").slicing.discriminator = [{ type: "pattern", path: "code" }];
for (const [slice, inner] of Object.entries({ SystolicBP: "SBPCode", DiastolicBP: "DBPCode" })) {
  const system = element(`:${slice}.code.coding:${inner}.system`).fixedUri;
  const code = element(`:${slice}.code.coding:${inner}.code`).fixedCode;
  element(`:${slice}.code`).patternCodeableConcept = { coding: [{ system, code }] };
  snapshot.element = snapshot.element.filter((e) => !e.id.startsWith(`Observation.component:${slice}.code.`));
}

const seen = { pages: 0, ids: [], profiles: {}, brokenRefused: false };

function validate(resource) {
  validateResource(resource);
  for (const url of resource.meta?.profile ?? []) {
    if (!profiles.has(url)) throw new Error(`no profile ${url}`);
    validateResource(resource, { profile: profiles.get(url) });
    validateResource(resource, { profile: profiles.get(vitalSigns) });
    seen.profiles[url.split("/").pop()] = true;
  }
}

const client = new Client({ baseUrl, bearerToken });
validate(await client.capabilityStatement());
validate(await client.read({ resourceType: "Patient", id: patient }));
validate(await client.search({ resourceType: "Device", searchParams: { patient } }));
validate(await (await fetch(`${baseUrl}/Patient`)).json());

let bundle = await client.search({ resourceType: "Observation", searchParams: { patient, _count: 4 } });
for (; bundle; bundle = await client.nextPage({ bundle })) {
  seen.pages++;
  validate(bundle);
  for (const { resource } of bundle.entry ?? []) {
    validate(resource);
    seen.ids.push(resource.id);
    // The validator must be able to fail: the profiles demand a subject.
    try {
      validate({ ...resource, subject: undefined });
    } catch {
      seen.brokenRefused = true;
    }
  }
}
console.log(JSON.stringify(seen));
