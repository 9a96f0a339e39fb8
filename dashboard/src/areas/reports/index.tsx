import "./reports.css";
import type { FeatureArea } from "@/lib/router";
import { AlarmReportPage } from "./alarm-report";

export default {
  routes: [{ path: "/reports", permission: "readPatients", page: AlarmReportPage }],
  nav: [{ label: "Reports", path: "/reports", permission: "readPatients", order: 45 }],
} satisfies FeatureArea;
