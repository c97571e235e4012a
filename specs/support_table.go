package specs

import (
	"strings"
	"sync"

	"berth/internal/routespec"
)

// fieldRules gives each field its support level, by its Go type's name and its own: "Container.image". A field that a
// library upgrade adds is refused, and fails a test, until it is listed here.
var fieldRules = sync.OnceValue(indexFieldRules)

func indexFieldRules() map[string]fieldRule {
	index := map[string]fieldRule{}
	for parent, names := range supportedFields {
		for name := range strings.FieldsSeq(names) {
			index[parent+"."+name] = fieldRule{level: supported}
		}
	}
	for _, row := range otherFields {
		parent := ""
		for name := range strings.FieldsSeq(row.fields) {
			if before, after, ok := strings.Cut(name, "."); ok {
				parent, name = before, after
			}
			index[parent+"."+name] = row.fieldRule
		}
	}
	return index
}

var supportedFields = map[string]string{
	"PodSpec": `containers initContainers volumes restartPolicy terminationGracePeriodSeconds securityContext
		imagePullSecrets os hostNetwork hostPID hostIPC shareProcessNamespace
		hostname subdomain setHostnameAsFQDN hostAliases dnsPolicy
		dnsConfig readinessGates runtimeClassName enableServiceLinks activeDeadlineSeconds
		ephemeralContainers`,
	"PodOS":                "name",
	"PodReadinessGate":     "conditionType",
	"LocalObjectReference": "name",
	"HostAlias":            "ip hostnames",
	"PodDNSConfig":         "nameservers searches options",
	"PodDNSConfigOption":   "name value",

	"Container": `name image imagePullPolicy command args workingDir ports env envFrom resources restartPolicy
		volumeMounts securityContext startupProbe livenessProbe readinessProbe lifecycle terminationMessagePath
		terminationMessagePolicy stdin stdinOnce tty targetContainerName`,
	"ContainerPort":        "name containerPort protocol hostPort hostIP",
	"ResourceRequirements": "limits requests",
	"VolumeMount":          "name mountPath readOnly subPath subPathExpr mountPropagation",

	"EnvVar":                "name value valueFrom",
	"EnvVarSource":          "fieldRef resourceFieldRef configMapKeyRef secretKeyRef",
	"EnvFromSource":         "prefix configMapRef secretRef",
	"ConfigMapEnvSource":    "name optional",
	"SecretEnvSource":       "name optional",
	"ConfigMapKeySelector":  "name key optional",
	"SecretKeySelector":     "name key optional",
	"ObjectFieldSelector":   "apiVersion fieldPath",
	"ResourceFieldSelector": "containerName resource divisor",

	"Probe": `exec httpGet tcpSocket grpc initialDelaySeconds timeoutSeconds periodSeconds successThreshold
		failureThreshold terminationGracePeriodSeconds`,
	"Lifecycle":        "postStart preStop stopSignal",
	"LifecycleHandler": "exec httpGet sleep",
	"ExecAction":       "command",
	"HTTPGetAction":    "scheme host port path httpHeaders",
	"HTTPHeader":       "name value",
	"TCPSocketAction":  "host port",
	"GRPCAction":       "port service",
	"SleepAction":      "seconds",

	"PodSecurityContext": `runAsUser runAsGroup runAsNonRoot supplementalGroups supplementalGroupsPolicy fsGroup
		fsGroupChangePolicy sysctls seccompProfile appArmorProfile`,
	"SecurityContext": `runAsUser runAsGroup runAsNonRoot capabilities privileged allowPrivilegeEscalation
		readOnlyRootFilesystem seccompProfile appArmorProfile`,
	"Capabilities":    "add drop",
	"SeccompProfile":  "type localhostProfile",
	"AppArmorProfile": "type localhostProfile",
	"Sysctl":          "name value",

	"Volume": "name emptyDir hostPath persistentVolumeClaim ephemeral configMap secret downwardAPI projected",

	"EphemeralVolumeSource":             "volumeClaimTemplate",
	"PersistentVolumeClaimTemplate":     "spec",
	"EmptyDirVolumeSource":              "medium sizeLimit",
	"HostPathVolumeSource":              "path type",
	"PersistentVolumeClaimVolumeSource": "claimName readOnly",
	"ConfigMapVolumeSource":             "name items defaultMode optional",
	"SecretVolumeSource":                "secretName items defaultMode optional",
	"DownwardAPIVolumeSource":           "items defaultMode",
	"DownwardAPIVolumeFile":             "path fieldRef resourceFieldRef mode",
	"KeyToPath":                         "key path mode",
	"ProjectedVolumeSource":             "sources defaultMode",
	"VolumeProjection":                  "configMap secret downwardAPI",
	"ConfigMapProjection":               "name items optional",
	"SecretProjection":                  "name items optional",
	"DownwardAPIProjection":             "items",

	"PersistentVolumeClaimSpec":  "accessModes selector resources volumeName storageClassName dataSource dataSourceRef",
	"TypedLocalObjectReference":  "apiGroup kind name",
	"TypedObjectReference":       "apiGroup kind name",
	"VolumeSnapshotSpec":         "source volumeSnapshotClassName",
	"VolumeSnapshotSource":       "persistentVolumeClaimName",
	"VolumeResourceRequirements": "limits requests",
	"LabelSelector":              "matchLabels matchExpressions",
	"LabelSelectorRequirement":   "key operator values",
	"PersistentVolumeSpec":       "capacity accessModes storageClassName claimRef hostPath local",
	"LocalVolumeSource":          "path",
	"ObjectReference":            "apiVersion kind namespace name uid resourceVersion fieldPath",
	"NamespaceSpec":              "finalizers",

	"IngressSpec":           "ingressClassName defaultBackend tls rules",
	"IngressTLS":            "hosts secretName",
	"IngressRule":           "host http",
	"HTTPIngressRuleValue":  "paths",
	"HTTPIngressPath":       "path pathType backend",
	"IngressBackend":        "service",
	"IngressServiceBackend": "name port",
	"ServiceBackendPort":    "name number",

	"HTTPRouteSpec":             "parentRefs hostnames rules",
	"ParentReference":           "group kind namespace name sectionName port",
	"HTTPRouteRule":             "name matches filters backendRefs timeouts",
	"HTTPRouteMatch":            "path headers queryParams method",
	"HTTPPathMatch":             "type value",
	"HTTPHeaderMatch":           "type name value",
	"HTTPQueryParamMatch":       "type name value",
	"HTTPHeaderFilter":          "set add remove",
	"HTTPRequestRedirectFilter": "scheme hostname path port statusCode",
	"HTTPURLRewriteFilter":      "hostname path",
	"HTTPPathModifier":          "type replaceFullPath replacePrefixMatch",
	"HTTPBackendRef":            "group kind name namespace port weight filters",
	"HTTPRouteTimeouts":         "request backendRequest",
	"HTTPRouteFilter":           "type requestHeaderModifier responseHeaderModifier requestRedirect urlRewrite",

	"GatewaySpec":           "gatewayClassName listeners",
	"Listener":              "name hostname port protocol tls allowedRoutes",
	"ListenerTLSConfig":     "mode certificateRefs",
	"SecretObjectReference": "group kind name namespace",
	"AllowedRoutes":         "namespaces kinds",
	"RouteNamespaces":       "from selector",
	"RouteGroupKind":        "group kind",
	"ReferenceGrantSpec":    "from to",
	"ReferenceGrantFrom":    "group kind namespace",
	"ReferenceGrantTo":      "group kind name",

	"ServiceSpec": `type selector ports clusterIP clusterIPs ipFamilies ipFamilyPolicy externalIPs
		loadBalancerSourceRanges allocateLoadBalancerNodePorts sessionAffinity sessionAffinityConfig
		publishNotReadyAddresses externalTrafficPolicy internalTrafficPolicy externalName`,
	"ServicePort":           "name protocol appProtocol port targetPort nodePort",
	"SessionAffinityConfig": "clientIP",
	"ClientIPConfig":        "timeoutSeconds",

	"NetworkPolicySpec":        "podSelector policyTypes ingress egress",
	"NetworkPolicyIngressRule": "from ports",
	"NetworkPolicyEgressRule":  "to ports",
	"NetworkPolicyPeer":        "podSelector namespaceSelector ipBlock",
	"NetworkPolicyPort":        "protocol port endPort",
	"IPBlock":                  "cidr except",
}

const (
	needsStorage = "it needs a storage system or a driver; mount the storage on the host, and use a hostPath"
	needsCluster = "it needs a part of a cluster that one host does not have"
	notYetStable = "it is not stable in Kubernetes"
	vendorFields = `awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume flocker
		gcePersistentDisk glusterfs iscsi nfs photonPersistentDisk portworxVolume quobyte rbd scaleIO storageos
		vsphereVolume`
)

// otherFields lists the fields that are not supported. A name without a type has the type of the name before it.
var otherFields = []struct {
	fields string
	fieldRule
}{
	{`PodSpec.affinity tolerations nodeSelector nodeName topologySpreadConstraints priorityClassName
		automountServiceAccountToken overhead schedulingGroup Container.resizePolicy SecurityContext.windowsOptions
		PodSecurityContext.windowsOptions seLinuxChangePolicy PersistentVolumeClaimSpec.volumeAttributesClassName
		PersistentVolumeSpec.volumeAttributesClassName nodeAffinity LocalVolumeSource.fsType
		PersistentVolumeClaimTemplate.metadata ServiceSpec.trafficDistribution loadBalancerClass`,
		fieldRule{level: ignored}},
	{"PodSpec.serviceAccountName serviceAccount schedulerName priority preemptionPolicy", fieldRule{level: ignored}},
	{"GatewaySpec.infrastructure defaultScope HTTPRouteSpec.useDefaultGateways", fieldRule{level: ignored}},

	{"PodSecurityContext.seLinuxOptions SecurityContext.seLinuxOptions",
		fieldRule{warned, "the container gets no SELinux label of its own", nil}},
	{"VolumeProjection.serviceAccountToken",
		fieldRule{warned, "pods have no Kubernetes API and no token, so the file will be missing", nil}},
	{"PersistentVolumeSpec.persistentVolumeReclaimPolicy",
		fieldRule{warned, "berth never deletes or empties this folder", []string{"Retain"}}},
	{"PersistentVolumeSpec.mountOptions", fieldRule{warned, "the folder is used as the host has mounted it", nil}},
	{"VolumeSnapshotSource.volumeSnapshotContentName",
		fieldRule{warned, "berth has no VolumeSnapshotContents, so the snapshot will never be ready", nil}},
	{"HTTPRouteFilter.requestMirror", fieldRule{warned, "no request is copied", nil}},
	{"HTTPRouteFilter.cors", fieldRule{warned, "the pods must answer cross-origin requests themselves", nil}},
	{"HTTPRouteRule.retry", fieldRule{warned, "a request that has reached a pod is never sent again", nil}},
	{"HTTPRouteRule.sessionPersistence", fieldRule{warned, "a client's requests may go to any pod", nil}},
	{"GatewaySpec.addresses", fieldRule{warned, "its routes are served wherever the ingress listens", nil}},
	{"GatewaySpec.allowedListeners", fieldRule{warned, "berth has no ListenerSets", nil}},
	{"GatewaySpec.tls ListenerTLSConfig.options", fieldRule{warned, "the ingress's own TLS settings apply", nil}},
	{"ServiceSpec.loadBalancerIP", fieldRule{warned, "a LoadBalancer answers at the host's own addresses", nil}},
	{"ServiceSpec.healthCheckNodePort", fieldRule{warned, "nothing will answer health checks on that port", nil}},

	{"Volume." + vendorFields, fieldRule{reason: needsStorage}},
	{"PersistentVolumeSpec." + vendorFields, fieldRule{reason: needsStorage}},
	{"TypedObjectReference.namespace", fieldRule{reason: "a claim can be a copy only within its namespace"}},
	{"Container.volumeDevices PersistentVolumeClaimSpec.volumeMode PersistentVolumeSpec.volumeMode",
		fieldRule{refused, "a claim is a folder; use a hostPath of the type BlockDevice", []string{"Filesystem"}}},
	{`PodSpec.resourceClaims schedulingGates evictionResponders ResourceRequirements.claims
		VolumeProjection.clusterTrustBundle podCertificate`,
		fieldRule{reason: needsCluster}},
	{"HTTPRouteFilter.extensionRef externalAuth", fieldRule{reason: routespec.Unenforced}},
	{"IngressBackend.resource", fieldRule{reason: "a route can lead only to a Service"}},
	{"Volume.gitRepo image", fieldRule{reason: "fill an emptyDir from an init container"}},
	{"LifecycleHandler.tcpSocket", fieldRule{reason: "such a hook always fails, in Kubernetes too"}},
	{"PodSpec.hostUsers SecurityContext.procMount",
		fieldRule{reason: "pods have no user namespaces", accepted: []string{"true", "Default"}}},
	{`PodSpec.resources hostnameOverride Container.restartPolicyRules EnvVarSource.fileKeyRef
		VolumeMount.bindMountOptions EmptyDirVolumeSource.mode KeyToPath.user DownwardAPIVolumeFile.user
		ConfigMapVolumeSource.defaultUser SecretVolumeSource.defaultUser DownwardAPIVolumeSource.defaultUser
		ProjectedVolumeSource.defaultUser`,
		fieldRule{reason: notYetStable}},
	{"HTTPGetAction.protocol GRPCAction.mode",
		fieldRule{reason: notYetStable, accepted: []string{"HTTP1", "Plaintext"}}},
	{"VolumeMount.recursiveReadOnly",
		fieldRule{reason: "mounts below a read-only one stay writable", accepted: []string{"Disabled", "IfPossible"}}},
}
