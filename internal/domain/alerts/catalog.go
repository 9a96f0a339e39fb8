package alerts

import (
	"context"
	"sync/atomic"

	"github.com/wardwire/wardwire/internal/domain/fleet"
	"github.com/wardwire/wardwire/internal/platform/cache"
	"github.com/wardwire/wardwire/internal/vitals"
)

// A catalogCache holds the site's measure catalog, and the default limits that follow from it.
type catalogCache struct {
	catalog       atomic.Pointer[vitals.Catalog]
	defaultLimits atomic.Pointer[Limits]
	observers     []func()
}

func newCatalogCache(c *cache.Cache) *catalogCache {
	cached := &catalogCache{}
	cached.setCatalog(vitals.BuiltinCatalog)
	fleet.WatchCatalog(c, cached.setCatalog)
	return cached
}

func (c *catalogCache) setCatalog(catalog *vitals.Catalog) {
	if c.catalog.Swap(catalog) == catalog {
		return
	}
	c.defaultLimits.Store(new(NewDefaultLimits(catalog)))
	for _, observer := range c.observers {
		observer()
	}
}

// GetCatalog returns the site's measure catalog.
func (c *catalogCache) GetCatalog() *vitals.Catalog { return c.catalog.Load() }

// GetDefaultLimits returns the adult limits of the site's measure catalog.
func (c *catalogCache) GetDefaultLimits() Limits { return *c.defaultLimits.Load() }

// AddCatalogObserver registers observer to be called after the catalog, and so every policy, may
// have changed. observer must not block. Call AddCatalogObserver before the cache runs.
func (c *catalogCache) AddCatalogObserver(observer func()) {
	c.observers = append(c.observers, observer)
}

// loadDefaultLimits reads the adult limits of the site's measure catalog from the store.
func (s *Service) loadDefaultLimits(ctx context.Context) (Limits, error) {
	catalog, err := fleet.LoadCatalog(ctx, s.db)
	return NewDefaultLimits(catalog), err
}
