// Package acceptance holds the end-to-end tests of Wardwire's documented behaviour. They use
// complete servers, on both sets of back ends, as devices, API clients and admins do.
package acceptance
