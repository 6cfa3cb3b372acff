package relay

import (
	"testing"

	"pgregory.net/rapid"
)

func TestRouteMapIsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m routeMap[int, int]
		model, keys := map[int]int{}, rapid.IntRange(0, 3)
		for step := range 30 {
			if key := keys.Draw(t, "key"); rapid.Bool().Draw(t, "set") {
				m.set(key, step)
				model[key] = step
			} else {
				m.remove(key)
				delete(model, key)
			}
			key := keys.Draw(t, "asked")
			actual, found := m.get(key)
			if expected, present := model[key]; actual != expected || found != present || m.len() != len(model) {
				t.Fatalf("%+v, expected %v", m, model)
			}
		}
	})
}
