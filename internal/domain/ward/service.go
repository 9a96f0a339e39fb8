package ward

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/apperr"
	"github.com/wardwire/wardwire/internal/platform/store"
)

// maxNameOrLabelCharacters is the length, in characters, of the longest name or label.
const maxNameOrLabelCharacters = 200

// A Service reads and updates wards, patients and links. Its invariants hold for any number of
// processes that share one store.
type Service struct{ db store.RecordStore }

// NewService returns a Service that stores wards, patients and links in db.
func NewService(db store.RecordStore) *Service { return &Service{db: db} }

// generateID returns a URL-safe id of letters and digits with 100 random bits.
func generateID() string { return strings.ToLower(rand.Text()[:20]) }

// getRecordOrNotFound reads the record with the given id from collection. If the record is missing,
// the error is a user-facing NotFound that names resourceName and id.
func getRecordOrNotFound[T any](ctx context.Context, getter store.RecordGetter, collection store.Collection[T], resourceName, id string) (T, error) {
	item, err := collection.Get(ctx, getter, id)
	if errors.Is(err, store.ErrNotFound) {
		err = apperr.NotFound.New("not_found", "there is no {resource} {id:.80q}", resourceName, id)
	}
	return item, err
}

// normalizeText trims *text in place. It returns an Invalid error that names fieldName if the text
// exceeds maxNameOrLabelCharacters or has a control character.
func normalizeText(fieldName string, text *string) error {
	*text = strings.TrimSpace(*text)
	switch {
	case utf8.RuneCountInString(*text) > maxNameOrLabelCharacters:
		return apperr.Invalid.New("text_too_long", "{field} is longer than {max} characters", fieldName, maxNameOrLabelCharacters)
	case strings.ContainsFunc(*text, unicode.IsControl):
		return apperr.Invalid.New("text_has_control_character", "{field} holds a control character", fieldName)
	}
	return nil
}
