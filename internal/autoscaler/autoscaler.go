// Package autoscaler has one Go type for a HorizontalPodAutoscaler in autoscaling/v1 and autoscaling/v2.
package autoscaler

import (
	"slices"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// V1 is the older version.
const V1 = "v1"

// HorizontalPodAutoscaler has the fields of both versions.
type HorizontalPodAutoscaler struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty" protobuf:"bytes,1"`

	Spec   Spec                                        `json:"spec" protobuf:"bytes,2"`
	Status autoscalingv2.HorizontalPodAutoscalerStatus `json:"status,omitzero" protobuf:"bytes,3"`
}

// Spec is that of v2, and the one field of v1 that it lacks. What v1 cannot express keeps its form in v2, so that an
// edit through v1 loses nothing. The protobuf tags are for specs.CheckProtobuf.
type Spec struct {
	ScaleTargetRef autoscalingv2.CrossVersionObjectReference      `json:"scaleTargetRef"`
	MinReplicas    *int32                                         `json:"minReplicas,omitempty"`
	MaxReplicas    int32                                          `json:"maxReplicas"`
	Metrics        []autoscalingv2.MetricSpec                     `json:"metrics,omitempty" protobuf:"bytes,4"`
	Behavior       *autoscalingv2.HorizontalPodAutoscalerBehavior `json:"behavior,omitempty" protobuf:"bytes,5"`

	TargetCPUUtilizationPercentage *int32 `json:"targetCPUUtilizationPercentage,omitempty"`
}

// SwaggerDoc describes the fields for kubectl explain.
func (HorizontalPodAutoscaler) SwaggerDoc() map[string]string {
	return autoscalingv2.HorizontalPodAutoscaler{}.SwaggerDoc()
}

// SwaggerDoc describes the fields for kubectl explain.
func (Spec) SwaggerDoc() map[string]string {
	return autoscalingv2.HorizontalPodAutoscalerSpec{}.SwaggerDoc()
}

func specOf(s autoscalingv2.HorizontalPodAutoscalerSpec) Spec {
	return Spec{
		ScaleTargetRef: s.ScaleTargetRef,
		MinReplicas:    s.MinReplicas,
		MaxReplicas:    s.MaxReplicas,
		Metrics:        s.Metrics,
		Behavior:       s.Behavior,
	}
}

func (s Spec) deepCopy() Spec {
	shared := autoscalingv2.HorizontalPodAutoscalerSpec{
		ScaleTargetRef: s.ScaleTargetRef,
		MinReplicas:    s.MinReplicas,
		MaxReplicas:    s.MaxReplicas,
		Metrics:        s.Metrics,
		Behavior:       s.Behavior,
	}
	copied := specOf(*shared.DeepCopy())
	if target := s.TargetCPUUtilizationPercentage; target != nil {
		copied.TargetCPUUtilizationPercentage = new(*target)
	}
	return copied
}

// DeepCopyObject implements runtime.Object.
func (a *HorizontalPodAutoscaler) DeepCopyObject() runtime.Object {
	return &HorizontalPodAutoscaler{a.TypeMeta, *a.DeepCopy(), a.Spec.deepCopy(), *a.Status.DeepCopy()}
}

// IsV1 reports whether the object has the older shape.
func (a *HorizontalPodAutoscaler) IsV1() bool { return a.GroupVersionKind().Version == V1 }

// In returns a copy in the other version.
func (a *HorizontalPodAutoscaler) In(version string) *HorizontalPodAutoscaler {
	next := a.DeepCopyObject().(*HorizontalPodAutoscaler)
	next.APIVersion = schema.GroupVersion{Group: autoscalingv2.GroupName, Version: version}.String()
	spec := &next.Spec
	switch i := slices.IndexFunc(spec.Metrics, isCPUUtilization); {
	case version == V1 && i >= 0:
		spec.TargetCPUUtilizationPercentage = spec.Metrics[i].Resource.Target.AverageUtilization
		spec.Metrics = slices.Delete(spec.Metrics, i, i+1)
	case version != V1 && spec.TargetCPUUtilizationPercentage != nil:
		spec.Metrics = append(spec.Metrics, cpuUtilization(spec.TargetCPUUtilizationPercentage))
		spec.TargetCPUUtilizationPercentage = nil
	}
	return next
}

func isCPUUtilization(m autoscalingv2.MetricSpec) bool {
	return m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Target.AverageUtilization != nil
}

func cpuUtilization(percent *int32) autoscalingv2.MetricSpec {
	return autoscalingv2.MetricSpec{
		Type: autoscalingv2.ResourceMetricSourceType,
		Resource: &autoscalingv2.ResourceMetricSource{
			Name:   corev1.ResourceCPU,
			Target: autoscalingv2.MetricTarget{Type: autoscalingv2.UtilizationMetricType, AverageUtilization: percent},
		},
	}
}

// Unmarshal reads the protobuf of the version that the object already names. It leaves out the status.
func (a *HorizontalPodAutoscaler) Unmarshal(message []byte) error {
	if !a.IsV1() {
		var given autoscalingv2.HorizontalPodAutoscaler
		err := given.Unmarshal(message)
		a.ObjectMeta, a.Spec = given.ObjectMeta, specOf(given.Spec)
		return err
	}
	var given autoscalingv1.HorizontalPodAutoscaler
	err := given.Unmarshal(message)
	a.ObjectMeta = given.ObjectMeta
	a.Spec = Spec{
		ScaleTargetRef: autoscalingv2.CrossVersionObjectReference(given.Spec.ScaleTargetRef),
		MinReplicas:    given.Spec.MinReplicas,
		MaxReplicas:    given.Spec.MaxReplicas,

		TargetCPUUtilizationPercentage: given.Spec.TargetCPUUtilizationPercentage,
	}
	return err
}
