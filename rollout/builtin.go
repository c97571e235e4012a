package rollout

import "berth/specs"

// EnsureClasses plans the creation of the node's own StorageClass and IngressClass, where they are missing.
func EnsureClasses(view View) (steps []Step) {
	for _, kind := range []*specs.Kind{specs.StorageClasses, specs.IngressClasses} {
		if _, exists := view.Get(kind.Key("", specs.BuiltInClass)); !exists {
			steps = append(steps, Step{Verb: Create, Record: specs.Record{Object: specs.NewBuiltInClass(kind)}})
		}
	}
	return steps
}

// serviceAccountController wakes the namespace of a deleted account, whose pass makes the default one again.
func serviceAccountController() controller {
	return controller{kind: specs.ServiceAccounts, wakes: func(_ View, before, after specs.Object) []specs.Key {
		if after != nil {
			return nil
		}
		return []specs.Key{specs.Namespaces.Key("", before.GetNamespace())}
	}}
}

func ensureDefaultAccount(view View, namespace string) (plan Plan) {
	if _, exists := view.Get(specs.ServiceAccounts.Key(namespace, specs.DefaultServiceAccount)); !exists {
		account := specs.ServiceAccounts.New()
		account.SetNamespace(namespace)
		account.SetName(specs.DefaultServiceAccount)
		plan.add(Create, specs.Record{Object: account}, Event{})
	}
	return plan
}
