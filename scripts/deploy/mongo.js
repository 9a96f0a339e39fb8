// Run by mongosh on the first member's loopback: makes the replica set and its
// users. Running it again, or after an interruption, is harmless.
const secret = (name) => require("fs").readFileSync(`${process.env.SECRETS}/${name}`, "utf8");
const admin = db.getSiblingDB("admin");
const site = db.getSiblingDB("wardwire");

function signIn(database, user, password) {
  try {
    database.auth(user, password);
    return true;
  } catch (error) {
    if (error.codeName !== "AuthenticationFailed") throw error;
    return false;
  }
}

if (!signIn(site, "wardwire", secret("mongo.password"))) {
  if (!db.hello().setName) {
    // Only a primary can make the first user, so this member is preferred.
    const members = process.env.MEMBERS.split(",").map((host, i) => ({ _id: i, host, priority: i === 0 ? 2 : 1 }));
    rs.initiate({ _id: "rs0", members });
  }
  for (let waited = 0; !db.hello().isWritablePrimary; waited++) {
    if (waited === 120) throw new Error("the first member did not become primary; see its log");
    sleep(1000);
  }
  if (!signIn(admin, "root", secret("mongo-root.password"))) {
    admin.createUser({ user: "root", pwd: secret("mongo-root.password"), roles: ["root"] });
    admin.auth("root", secret("mongo-root.password"));
  }
  site.createUser({ user: "wardwire", pwd: secret("mongo.password"), roles: ["readWrite"] });
}
