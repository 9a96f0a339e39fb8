import "uplot/dist/uPlot.min.css";
import "./patients.css";
import type { FeatureArea } from "@/lib/router";
import { AdmitPage } from "./admit";
import { DueObservationsPage } from "./due";
import { PatientImportPage } from "./import";
import { WardLimitsPage } from "./limits";
import { PatientPage } from "./patient";
import { QuestionsPage } from "./questions";
import { PatientSearchPage } from "./search";
import { UnclaimedReadingsPage } from "./unclaimed";

export default {
  routes: [
    { path: "/patients", permission: "readPatients", page: PatientSearchPage },
    { path: "/patients/due", permission: "readPatients", page: DueObservationsPage },
    { path: "/patients/unclaimed", permission: "readPatients", page: UnclaimedReadingsPage },
    { path: "/patients/limits", permission: "readPatients", page: WardLimitsPage },
    { path: "/patients/import", permission: "changePatients", page: PatientImportPage },
    { path: "/patients/:id", permission: "readPatients", page: PatientPage },
    { path: "/admit", permission: "changePatients", page: AdmitPage },
    { path: "/questions", permission: "readPatients", page: QuestionsPage },
  ],
  nav: [
    { label: "Patients", path: "/patients", permission: "readPatients", order: 20 },
    { label: "Questions", path: "/questions", permission: "readPatients", order: 30 },
  ],
} satisfies FeatureArea;
