// Short names for the API's types, which `npm run typecheck` generates from the OpenAPI document.
import type { components } from "./api-schema";

/** Every schema of the OpenAPI document, by name. */
export type Schemas = components["schemas"];

export type Ward = Schemas["Ward"];
export type PatientIdentity = Schemas["LiveIdentity"];
export type Alert = Schemas["AlertsAlert"];
export type Priority = Alert["priority"];
export type LatestValue = Schemas["LiveValue"];
export type Tile = Schemas["LiveTile"];
export type Score = Schemas["News2Score"];
export type ScorePart = Schemas["News2Part"];
export type BoardSnapshot = Schemas["LiveSnapshot"];
export type Reading = Schemas["VitalsView"];
export type Heartbeat = Schemas["LiveHeartbeat"];
