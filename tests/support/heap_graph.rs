//! A heap snapshot read as plain JSON, to check retainer paths against.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

struct Node {
    kind: String,
    name: String,
    holders: Vec<Edge>,
}

struct Edge {
    from: usize,
    kind: String,
    name: String,
}

pub struct Graph {
    nodes: Vec<Node>,
    by_id: HashMap<u64, usize>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("")
}

impl Edge {
    /// Whether a path may show this edge as `label`.
    fn matches(&self, label: &str) -> bool {
        let is_number = |name: &str| name.parse::<u64>().is_ok();
        let numbered = self.name.split_once(" / ").filter(|(index, _)| is_number(index));
        let name = numbered.map_or(&*self.name, |(_, rest)| rest);
        match (label, &*self.kind) {
            (_, "weak") => false,
            ("", _) => self.from == 0,
            ("[]", _) => is_number(name),
            ("WeakMap value", _) => name.contains("pair in WeakMap"),
            (_, "property") => label == ".*" || label.strip_prefix('.') == Some(name),
            (_, "context") => label.strip_prefix("variable ") == Some(name),
            _ => label.strip_prefix("internal ") == Some(name),
        }
    }
}

impl Node {
    fn matches(&self, step: &Value) -> bool {
        let class = text(&step["class"]);
        match &*self.kind {
            "closure" => class == "Function" && self.name == text(&step["name"]),
            "regexp" => class == "RegExp",
            "code" => class == "(compiled code)",
            "hidden" if self.name.is_empty() => class == "(system)",
            // An element's attributes and a context's id are not shown.
            kind => {
                class == format!("({kind})") || self.name.starts_with(class.trim_end_matches('>'))
            }
        }
    }
}

impl Graph {
    pub fn new(snapshot: &Value) -> Self {
        let meta = &snapshot["snapshot"]["meta"];
        let list = |value: &'_ Value| value.as_array().unwrap().clone();
        let (node_fields, edge_fields) = (list(&meta["node_fields"]), list(&meta["edge_fields"]));
        let field = |row: &[Value], fields: &[Value], name: &str| {
            row[fields.iter().position(|field| field == name).unwrap()].as_u64().unwrap() as usize
        };
        let node_rows = || snapshot["nodes"].as_array().unwrap().chunks(node_fields.len());
        let mut graph = Self { nodes: Vec::new(), by_id: HashMap::new() };
        for row in node_rows() {
            let [kind, name, id] =
                ["type", "name", "id"].map(|name| field(row, &node_fields, name));
            let kind = text(&meta["node_types"][0][kind]).to_owned();
            let name = text(&snapshot["strings"][name]).to_owned();
            graph.by_id.insert(id as u64, graph.nodes.len());
            graph.nodes.push(Node { kind, name, holders: Vec::new() });
        }
        let mut edge_rows = snapshot["edges"].as_array().unwrap().chunks(edge_fields.len());
        for (from, node) in node_rows().enumerate() {
            for row in edge_rows.by_ref().take(field(node, &node_fields, "edge_count")) {
                let [kind, name, to] =
                    ["type", "name_or_index", "to_node"].map(|name| field(row, &edge_fields, name));
                let kind = text(&meta["edge_types"][0][kind]).to_owned();
                let name = match &*kind {
                    "element" | "hidden" => name.to_string(),
                    _ => text(&snapshot["strings"][name]).to_owned(),
                };
                graph.nodes[to / node_fields.len()].holders.push(Edge { from, kind, name });
            }
        }
        graph
    }

    /// Whether the steps of `path` lead from the root to its example, repeating only where marked.
    pub fn has_path(&self, path: &Value) -> bool {
        let steps = path["steps"].as_array().unwrap();
        // The search goes backwards. A state is a node, and how many steps lead to it.
        let mut waiting = vec![(self.by_id[&path["example_id"].as_u64().unwrap()], steps.len())];
        let mut seen = HashSet::new();
        while let Some(state @ (node, taken)) = waiting.pop() {
            if !seen.insert(state) {
                continue;
            }
            if taken == 0 && (node == 0 || path["omitted_steps"].is_u64()) {
                return true;
            }
            for (index, step) in steps.iter().enumerate().skip(taken) {
                let mut repeats = step["repeats"].as_array().into_iter().flatten();
                if repeats.any(|length| *length == index + 1 - taken) {
                    waiting.push((node, index + 1));
                }
            }
            if taken > 0 && self.nodes[node].matches(&steps[taken - 1]) {
                let label = text(&steps[taken - 1]["edge"]);
                let edges = self.nodes[node].holders.iter().filter(|edge| edge.matches(label));
                waiting.extend(edges.map(|edge| (edge.from, taken - 1)));
            }
        }
        false
    }
}
