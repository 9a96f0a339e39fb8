package main

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/wardwire/wardwire/internal/cli/apiclient"
	"github.com/wardwire/wardwire/internal/domain/access"
)

type userCmd struct {
	APIFlags
	Add      userAddCmd           `cmd:"" help:"Create a user, and print the link with which they choose a password."`
	List     userListCmd          `cmd:"" help:"List users."`
	Set      userUpdateCmd        `cmd:"" help:"Change a user's name, role or wards."`
	Disable  userDisableCmd       `cmd:"" help:"Sign a user out everywhere, and keep them out."`
	Enable   userEnableCmd        `cmd:"" help:"Let a disabled user sign in again."`
	Password userResetPasswordCmd `cmd:"" help:"Reset a user's password, to one typed or piped in."`
	Link     userSignInLinkCmd    `cmd:"" help:"Print a link that signs in once."`
}

// UserArg is the positional argument for a user's id.
type UserArg struct {
	ID string `arg:"" help:"The name that they sign in with."`
}

type userAddCmd struct {
	UserArg
	Name  string   `help:"The name that colleagues see."`
	Role  string   `required:"" enum:"admin,clinician,engineer" help:"One of ${enum}."`
	Wards []string `help:"A clinician's wards."`
}

func (c userAddCmd) Run(ctx context.Context, api *apiSession) error {
	user := struct {
		ID string `json:"id"`
		access.Account
	}{c.ID, access.Account{Name: c.Name, Scope: access.Scope{Role: access.Role(c.Role), Wards: c.Wards}}}
	if err := api.Do(ctx, http.MethodPost, "/users", user, nil); err != nil {
		return err
	}
	return userSignInLinkCmd{ID: c.ID}.Run(ctx, api)
}

type userListCmd struct{}

func (userListCmd) Run(ctx context.Context, api *apiSession) error {
	return api.printList(ctx, "/users", "id", "name", "role", "wards", "sso", "disabled")
}

type userUpdateCmd struct {
	UserArg
	Name  string    `help:"The name that colleagues see."`
	Role  string    `help:"One of admin, clinician or engineer."`
	Wards *[]string `help:"A clinician's wards, all of them."`
}

func (c userUpdateCmd) Run(ctx context.Context, api *apiSession) error {
	return c.updateAccount(ctx, api, func(a *access.Account) {
		a.Name, a.Role = cmp.Or(c.Name, a.Name), cmp.Or(access.Role(c.Role), a.Role)
		if c.Wards != nil {
			a.Wards = *c.Wards
		} else if a.Role != access.RoleClinician {
			a.Wards = nil
		}
	})
}

type userDisableCmd struct{ UserArg }

func (c userDisableCmd) Run(ctx context.Context, api *apiSession) error {
	return c.updateAccount(ctx, api, func(a *access.Account) { a.Disabled = true })
}

type userEnableCmd struct{ UserArg }

func (c userEnableCmd) Run(ctx context.Context, api *apiSession) error {
	return c.updateAccount(ctx, api, func(a *access.Account) { a.Disabled = false })
}

func (u UserArg) updateAccount(ctx context.Context, api *apiSession, change func(*access.Account)) error {
	var account access.Account
	var wasAdmin bool
	saved := jsonObject{}
	err := apiclient.UpdateResource(ctx, api.Client, apiclient.FormatPath("/users/%s", u.ID), func(current *access.Account) error {
		wasAdmin = current.Role == access.RoleAdmin
		change(current)
		account = *current
		return nil
	}, &saved)
	if err != nil {
		return err
	}
	if err := api.printResult(saved, "Changed user {id}."); err != nil {
		return err
	}
	if account.Disabled || wasAdmin && account.Role != access.RoleAdmin {
		return u.warnAboutStillValidTokens(ctx, api)
	}
	return nil
}

// warnAboutStillValidTokens lists, on standard error, the API tokens that the user u.ID created,
// since those tokens stay valid after the user is disabled or loses the admin role.
func (u UserArg) warnAboutStillValidTokens(ctx context.Context, api *apiSession) error {
	tokens, err := apiclient.ListAllItems[access.Credential](ctx, api.Client, "/tokens")
	for _, token := range tokens {
		if strings.EqualFold(token.CreatedBy, "user:"+u.ID) {
			fmt.Fprintf(os.Stderr, "They made the token %s, which still works. To end it: wardwire token revoke %[1]s\n", token.Name)
		}
	}
	return err
}

type userResetPasswordCmd struct{ UserArg }

func (c userResetPasswordCmd) Run(ctx context.Context, api *apiSession) error {
	password, err := readPassword()
	if err != nil {
		return err
	}
	return api.sendRequestAndPrintResponse(ctx, http.MethodPut, apiclient.FormatPath("/users/%s/password", c.ID), jsonObject{"password": password},
		"Changed the password, and ended the user's sessions.")
}

// readPassword reads a password as one line of standard input, without echo on a terminal, so that
// the password never appears in the command line.
func readPassword() (string, error) {
	if stdin := int(os.Stdin.Fd()); term.IsTerminal(stdin) {
		fmt.Fprint(os.Stderr, "Password: ")
		defer fmt.Fprintln(os.Stderr)
		typed, err := term.ReadPassword(stdin)
		return string(typed), err
	}
	lines := bufio.NewScanner(os.Stdin)
	lines.Scan()
	return lines.Text(), lines.Err()
}

type userSignInLinkCmd struct {
	ID string `arg:"" optional:"" filled:"" help:"Whom it signs in. By default, an admin who has no account yet."`
}

func (c userSignInLinkCmd) Run(ctx context.Context, api *apiSession) error {
	link, err := createSignInLink(ctx, api.Client, c.ID)
	if err != nil {
		return err
	}
	return api.printResult(jsonObject{"link": link}, "This link signs in once, within an hour:\n{link}")
}

func createSignInLink(ctx context.Context, api *apiclient.Client, userID string) (string, error) {
	var link struct{ Path string }
	err := api.Do(ctx, http.MethodPost, "/sign-in-links", jsonObject{"user": userID}, &link)
	return api.BaseURL + link.Path, err
}
