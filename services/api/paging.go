package api

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/wardwire/wardwire/internal/platform/store"
)

// A listResponse is one page of a list, with the cursor of the next page.
type listResponse[T any] struct {
	Items      []T    `json:"items" nullable:"false"`
	NextCursor string `json:"next,omitempty" doc:"The cursor of the next page. Absent on the last."`
}

// Paging holds the page size and cursor query parameters, which every list route takes.
type Paging struct {
	Limit  int        `query:"limit" minimum:"1" maximum:"10000" default:"1000"`
	Cursor pageCursor `query:"cursor" doc:"The previous page's next."`
}

// A pageCursor is a position in a list. In a URL it is base64url-encoded.
type pageCursor struct{ afterKey string }

func (c *pageCursor) UnmarshalText(text []byte) error {
	after, err := base64.RawURLEncoding.DecodeString(string(text))
	if err != nil || !utf8.Valid(after) {
		return errors.New("not a cursor that this list gave out")
	}
	c.afterKey = string(after)
	return nil
}

// newListResponse converts each item of page with toView, and encodes the cursor.
func newListResponse[T, V any](page store.Page[T], toView func(T) V) listResponse[V] {
	items := make([]V, len(page.Items))
	for i, item := range page.Items {
		items[i] = toView(item)
	}
	return listResponse[V]{Items: items, NextCursor: base64.RawURLEncoding.EncodeToString([]byte(page.NextCursor))}
}

// returnUnchanged is the identity function. It is passed as a converter for items that need no
// conversion.
func returnUnchanged[T any](item T) T { return item }

// paginateByKey sorts items by getSortKey, and returns the page that p selects. The cursor is the
// sort key of the page's last item.
func paginateByKey[T any](items []T, getSortKey func(T) string, p Paging) store.Page[T] {
	items = slices.DeleteFunc(items, func(item T) bool { return getSortKey(item) <= p.Cursor.afterKey })
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(getSortKey(a), getSortKey(b)) })
	itemCount := countItemsThatFitPage(items, p.Limit)
	if itemCount == len(items) {
		return store.Page[T]{Items: items}
	}
	return store.Page[T]{Items: items[:itemCount], NextCursor: getSortKey(items[itemCount-1])}
}

// countItemsThatFitPage returns how many of the first items fit in a page: up to limit, and up to
// store.MaxPageBytes of JSON.
func countItemsThatFitPage[T any](items []T, limit int) int {
	items = items[:min(len(items), limit)]
	byteCount := 0
	for i, item := range items {
		encoded, _ := json.Marshal(item) // a failure recurs when the response is encoded
		byteCount += len(encoded)
		if i > 0 && byteCount > store.MaxPageBytes {
			return i
		}
	}
	return len(items)
}

// paginateByIndex returns the page of items that p selects, with an index as the cursor. It suits a
// short list that seldom changes.
func paginateByIndex[T any](items []T, p Paging) listResponse[T] {
	first, _ := strconv.Atoi(p.Cursor.afterKey) // an empty cursor gives 0
	first = min(max(first, 0), len(items))
	page := store.Page[T]{Items: items[first:]}
	if itemCount := countItemsThatFitPage(page.Items, p.Limit); itemCount < len(page.Items) {
		page.Items = page.Items[:itemCount]
		page.NextCursor = strconv.Itoa(first + itemCount)
	}
	return newListResponse(page, returnUnchanged)
}

// pagedIDInput is the input of a route that lists, in pages, the items of the resource whose {id}
// is in the path.
type pagedIDInput struct {
	ID string `path:"id"`
	Paging
}

// periodIDInput is the input of a route that lists, in pages, the items of the resource whose {id}
// is in the path, within a time range.
type periodIDInput struct {
	ID string `path:"id"`
	Period
	Paging
}
