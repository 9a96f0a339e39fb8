// Generates src/lib/api-schema.d.ts from the server's OpenAPI document. The output is not committed.
import { readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const DOCUMENT_URL = new URL("../../services/api/testdata/openapi.golden.json", import.meta.url);
const OUTPUT_URL = new URL("../src/lib/api-schema.d.ts", import.meta.url);

/** A JSON reviver. The document marks arrays as nullable because a request may send null. A response never does. */
const removeArrayNullability = (key, value) =>
  key === "type" && Array.isArray(value) && value.includes("array") ? "array" : value;

const { openapi, info, components } = JSON.parse(readFileSync(DOCUMENT_URL, "utf8"), removeArrayNullability);
writeFileSync(OUTPUT_URL, astToString(await openapiTS({ openapi, info, components }, { defaultNonNullable: false })));
