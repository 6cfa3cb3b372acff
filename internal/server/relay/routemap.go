package relay

// A routeMap is a map that stores one entry inline. Most allocations have one peer, and with
// thousands of allocations each map lookup costs two cache misses. The zero value is empty.
type routeMap[K comparable, V any] struct {
	key      K
	value    V
	used     bool
	overflow map[K]V
}

func (m *routeMap[K, V]) get(key K) (V, bool) {
	if m.used && m.key == key {
		return m.value, true
	}
	value, found := m.overflow[key]
	return value, found
}

func (m *routeMap[K, V]) set(key K, value V) {
	m.remove(key)
	switch {
	case !m.used:
		m.key, m.value, m.used = key, value, true
	case m.overflow == nil:
		m.overflow = map[K]V{key: value}
	default:
		m.overflow[key] = value
	}
}

func (m *routeMap[K, V]) remove(key K) {
	m.used = m.used && m.key != key
	delete(m.overflow, key)
}

func (m *routeMap[K, V]) len() int {
	if m.used {
		return len(m.overflow) + 1
	}
	return len(m.overflow)
}
