import "./admin.css";
import { useEffect } from "preact/hooks";
import { type FeatureArea, redirectTo } from "@/lib/router";
import { AuditPage } from "./audit";
import { DisplaysPage, TokensPage } from "./credentials";
import { NewScoreTablePage, ScoreTablePage, ScoreTablesPage } from "./scores";
import { UsersPage } from "./users";
import { WardsPage } from "./wards";

function AdminRedirect() {
  useEffect(() => redirectTo("/admin/users"), []);
  return null;
}

const PAGES_BY_PATH = {
  "": AdminRedirect,
  "/users": UsersPage,
  "/wards": WardsPage,
  "/scores": ScoreTablesPage,
  "/scores/:id": ScoreTablePage,
  "/new-score": NewScoreTablePage,
  "/displays": DisplaysPage,
  "/tokens": TokensPage,
  "/audit": AuditPage,
};

export default {
  routes: Object.entries(PAGES_BY_PATH).map(([path, page]) => ({
    path: `/admin${path}`,
    permission: "administer",
    page,
  })),
  nav: [{ label: "Admin", path: "/admin", permission: "administer", order: 60 }],
} satisfies FeatureArea;
