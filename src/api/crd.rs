//! The CustomResourceDefinition, generated from the types.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::FlowExpiration;

pub fn crd() -> Value {
    let mut crd = json!(FlowExpiration::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    tidy(root);
    // With no status at all, kstatus would call a flow healthy before the operator has seen it.
    root["properties"]["status"]["default"] = json!({ "observedGeneration": -1 });
    // It has one writer, so the API server need not record an owner for each of its fields.
    root["properties"]["status"]["x-kubernetes-map-type"] = "atomic".into();
    if let Some(names) = crd["spec"]["names"].as_object_mut() {
        // The API server drops an empty list, which GitOps tools would see as a lasting diff.
        names.retain(|_, value| *value != json!([]));
    }
    crd
}

pub fn crd_yaml() -> String {
    serde_saphyr::to_string(&crd()).expect("a JSON value is valid YAML")
}

/// Unwraps descriptions, and has the API server prune a field left blank instead of storing null.
fn tidy(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("nullable");
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("enum", Value::Array(values)) => values.retain(|value| !value.is_null()),
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(tidy),
            ("items", items) => tidy(items),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_explained() {
        fn check(path: &str, schema: &Value) {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                assert!(field["description"].is_string(), "{path}.{name}");
                check(&format!("{path}.{name}"), field.get("items").unwrap_or(field));
            }
        }
        check("", &crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]);
    }
}
