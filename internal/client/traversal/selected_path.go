package traversal

// SelectedPath returns the path that carries application data. It may be called only after [Agent.Start].
func (p *Agent) SelectedPath() Path { return p.selector.selected.Path }
