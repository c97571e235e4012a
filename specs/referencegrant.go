package specs

import (
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ReferenceGrants let the HTTPRoutes and Gateways of other namespaces use a namespace's Services and Secrets.
var ReferenceGrants = define(gatewayKind("ReferenceGrant", "referencegrants", "refgrant", "Name,Age"),
	rules[*gatewayv1.ReferenceGrant]{
		validate:   validateReferenceGrant,
		initStatus: func(g *gatewayv1.ReferenceGrant) { g.Generation = 1 },
		convert:    relabelVersion[*gatewayv1.ReferenceGrant],
		row:        referenceGrantRow,
	})

func validateReferenceGrant(grant *gatewayv1.ReferenceGrant) field.ErrorList {
	var c checks
	c.someItems(specPath.Child("from"), len(grant.Spec.From), maxGatewayItems)
	for i, from := range grant.Spec.From {
		c.gatewayReference(specPath.Child("from").Index(i), from.Group, from.Kind, &from.Namespace, nil)
	}
	c.someItems(specPath.Child("to"), len(grant.Spec.To), maxGatewayItems)
	for i, to := range grant.Spec.To {
		c.gatewayReference(specPath.Child("to").Index(i), to.Group, to.Kind, nil, to.Name)
	}
	return c.errs
}

func referenceGrantRow(grant *gatewayv1.ReferenceGrant, now time.Time) []string {
	return []string{grant.Name, Age(grant.CreationTimestamp, now)}
}
