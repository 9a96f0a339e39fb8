package servers

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

const replicaSetName = "wardwire"

// MongoConfig configures StartMongo. The zero value is a replica set of one member, without
// authentication.
type MongoConfig struct {
	MemberCount           int
	Standalone            bool // a single server that is not in a replica set
	RequireTLSAndPassword bool // require TLS, and a user with a random password
}

// A Mongo is a MongoDB replica set or standalone server that runs as local processes for a test.
// Close kills the processes and deletes their data.
type Mongo struct {
	processGroup
	URL     string // URL of the database "wardwire", with credentials and options
	Members []*MongoMember
}

// A MongoMember is one mongod process of a Mongo deployment, which a test can stop and restart
// individually.
type MongoMember struct {
	*Process
	Addr      string
	directURL string // URL of this member only, without credentials
}

// StartMongo starts a MongoDB and waits until it accepts writes.
func StartMongo(ctx context.Context, config MongoConfig) (*Mongo, error) {
	m := &Mongo{}
	return m, m.createTempDirectoryAndSetUp("mongodb", func() error { return m.configureAndStart(ctx, config) })
}

func (m *Mongo) configureAndStart(ctx context.Context, config MongoConfig) error {
	server, err := FindProgram("mongod")
	if err != nil {
		return err
	}
	args := []string{server, "--bind_ip=127.0.0.1", "--nounixsocket", "--wiredTigerCacheSizeGB=1"}
	query := url.Values{}
	if config.RequireTLSAndPassword {
		if err := errors.Join(m.writeCertificate(), m.writeFiles(map[string]string{"members.key": rand.Text()})); err != nil {
			return err
		}
		args = append(args, "--keyFile=members.key", "--tlsMode=requireTLS", "--tlsCertificateKeyFile="+serverCertAndKeyFileName,
			"--tlsCAFile="+serverCertFileName, "--tlsAllowConnectionsWithoutCertificates")
		query = url.Values{"tls": {"true"}, "tlsCAFile": {m.resolvePath(serverCertFileName)}}
	}
	if !config.Standalone {
		// Shorten the shutdown to one second, since by default a replica set member waits 15
		// seconds before it exits.
		args = append(args, "--replSet="+replicaSetName, "--setParameter=shutdownTimeoutMillisForSignaledShutdown=1000")
	}
	var hosts []string
	for i := range max(config.MemberCount, 1) {
		member, err := m.addMember("member"+strconv.Itoa(i), args, query)
		if err != nil {
			return err
		}
		hosts = append(hosts, member.Addr)
	}
	if err := m.StartAll(ctx); err != nil {
		return err
	}

	if !config.Standalone {
		query.Set("replicaSet", replicaSetName)
		if err := m.initiateReplicaSet(ctx); err != nil {
			return err
		}
	}
	primary, err := m.WaitForPrimary(ctx)
	if err != nil {
		return err
	}
	address := url.URL{Scheme: "mongodb", Host: strings.Join(hosts, ","), Path: "/wardwire"}
	if config.RequireTLSAndPassword {
		// Until a user exists, the server lets a local client create one without authentication.
		password := rand.Text()
		address.User = url.UserPassword("wardwire-test", password)
		query.Set("authSource", "admin")
		_, err = primary.runAdminCommand(ctx, "createUser", "wardwire-test", bson.E{Key: "pwd", Value: password}, bson.E{Key: "roles", Value: bson.A{"root"}})
	}
	address.RawQuery = query.Encode()
	m.URL = address.String()
	return err
}

func (m *Mongo) addMember(name string, args []string, query url.Values) (*MongoMember, error) {
	port := AllocatePort()
	member := &MongoMember{Addr: formatLoopbackAddr(port)}
	member.directURL = "mongodb://" + member.Addr + "/?" + query.Encode()
	member.Process = m.addProcess(name, &Process{
		args: append(slices.Clip(args), "--dbpath="+name, "--port="+strconv.Itoa(port)),
		checkReady: func(ctx context.Context) error {
			_, err := member.runAdminCommand(ctx, "ping", 1)
			return err
		},
	})
	m.Members = append(m.Members, member)
	return member, os.Mkdir(m.resolvePath(name), 0o700)
}

func (m *Mongo) initiateReplicaSet(ctx context.Context) error {
	var members []bson.M
	for i, member := range m.Members {
		members = append(members, bson.M{"_id": i, "host": member.Addr})
	}
	// The default election timeout is ten seconds, which would slow every failover test.
	settings := bson.M{"electionTimeoutMillis": 3000, "heartbeatIntervalMillis": 500}
	_, err := m.Members[0].runAdminCommand(ctx, "replSetInitiate", bson.M{"_id": replicaSetName, "members": members, "settings": settings})
	return err
}

// WaitForPrimary waits until a member accepts writes, and returns it.
func (m *Mongo) WaitForPrimary(ctx context.Context) (primary *MongoMember, err error) {
	err = retryUntilSuccess(ctx, func(ctx context.Context) error {
		for _, member := range m.Members {
			if !member.IsRunning() {
				continue
			}
			if hello, _ := member.runAdminCommand(ctx, "hello", 1); hello["isWritablePrimary"] == true {
				primary = member
				return nil
			}
		}
		return errors.New("no member is primary")
	})
	return primary, err
}

func (m *MongoMember) runAdminCommand(ctx context.Context, name string, value any, extraFields ...bson.E) (response bson.M, err error) {
	client, err := mongo.Connect(options.Client().ApplyURI(m.directURL).SetDirect(true).SetServerSelectionTimeout(5 * time.Second))
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	err = client.Database("admin").RunCommand(ctx, append(bson.D{{Key: name, Value: value}}, extraFields...)).Decode(&response)
	return response, err
}
