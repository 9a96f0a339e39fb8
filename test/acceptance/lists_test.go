package acceptance

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	"github.com/wardwire/wardwire/test/sitetest"
)

func TestAPILists_AcceptLimitAndCursor(t *testing.T) {
	t.Parallel()
	site := sitetest.Start(t, sitetest.BackEnds{})
	var document struct {
		Paths map[string]struct {
			Get struct {
				Parameters []struct{ Name string }
				Responses  map[string]struct {
					Content map[string]struct {
						Schema struct {
							Ref string `json:"$ref"`
						}
					}
				}
			}
		}
	}
	site.RequireNoError(site.Do(t.Context(), http.MethodGet, "/openapi.json", nil, &document))
	listCount := 0
	for path, item := range document.Paths {
		if !strings.Contains(item.Get.Responses["200"].Content["application/json"].Schema.Ref, "/List") {
			continue
		}
		hasParameter := map[string]bool{}
		for _, p := range item.Get.Parameters {
			hasParameter[p.Name] = true
		}
		listCount++
		isPagedBySampleCount := strings.HasSuffix(path, "/waveforms")
		if !hasParameter["cursor"] || !hasParameter["limit"] && !isPagedBySampleCount {
			t.Errorf("%s takes only %v", path, hasParameter)
		}
	}
	if listCount == 0 {
		t.Error("the document describes no list")
	}
	whole, paged := sitetest.ListAll[sitetest.JSONObject](site, "/measures"), sitetest.ListAll[sitetest.JSONObject](site, "/measures?limit=3")
	if len(whole) < 10 || !reflect.DeepEqual(whole, paged) {
		t.Errorf("pages of three gave %v, expected %v", paged, whole)
	}
}
