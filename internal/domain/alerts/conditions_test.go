package alerts

import (
	"reflect"
	"strings"
	"testing"
)

func TestConditionRules_CoverEveryPublishedCondition(t *testing.T) {
	field, _ := reflect.TypeFor[Alert]().FieldByName("Condition")
	published := strings.Split(field.Tag.Get("enum"), ",")
	if len(published) != len(conditionRules) {
		t.Errorf("Alert.Condition lists %d conditions, and conditionRules has %d rows", len(published), len(conditionRules))
	}
	for _, condition := range published {
		rule := conditionRules[Condition(condition)]
		if rule.kind == "" || rule.kind == KindTechnical && (rule.priority == "" || rule.messageTemplate == "") {
			t.Errorf("the rule of %s is incomplete: %+v", condition, rule)
		}
	}
}
