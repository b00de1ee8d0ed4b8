//! Objects, named in any of the ways that `kubectl get` takes.

use crate::query::question::{BadQuestion, Target};

const MOST_TARGETS: usize = 100;

/// `TYPE/NAME…`, `TYPE[,TYPE…] NAME…`, or `TYPE[,TYPE…]` for all objects of the types.
pub fn parse(words: &[String]) -> Result<Vec<Target>, BadQuestion> {
    let Some((first, rest)) = words.split_first() else { return Ok(vec![]) };
    let all = ["*".to_owned()];
    let pairs: Option<Vec<(&str, &str)>> = match first.contains('/') {
        true => words.iter().map(|word| word.split_once('/')).collect(),
        false => {
            let names = if rest.is_empty() { &all[..] } else { rest };
            Some(first.split(',').flat_map(|ty| names.iter().map(move |name| (ty, name.as_str()))).collect())
        }
    };
    let is_sound = |(ty, name): &(&str, &str)| !ty.is_empty() && !name.is_empty() && !name.contains('/');
    match pairs.filter(|pairs| pairs.iter().all(is_sound)) {
        Some(pairs) if pairs.len() > MOST_TARGETS => {
            Err(BadQuestion(format!("name at most {MOST_TARGETS} objects, or use a wildcard such as 'pod/web-*'")))
        }
        Some(pairs) => Ok(pairs.into_iter().map(|(ty, name)| Target { ty: ty.into(), name: name.into() }).collect()),
        None => Err(BadQuestion(
            "name each object as TYPE/NAME, such as secret/app-secret, and its namespace with -n".into(),
        )),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn objects_as_kubectl_takes_them() {
        let read = |text: &str| {
            let targets = super::parse(&text.split(' ').map(String::from).collect::<Vec<_>>()).ok()?;
            Some(targets.iter().map(|target| format!("{}/{}", target.ty, target.name)).collect::<Vec<_>>().join(" "))
        };
        for (text, targets) in [
            ("deploy/a svc/b", Some("deploy/a svc/b")),
            ("deploy a b", Some("deploy/a deploy/b")),
            ("deploy,svc a", Some("deploy/a svc/a")),
            ("deploy", Some("deploy/*")),
            ("deploy/a b", None),
            ("deploy a svc/b", None),
            ("ns/deploy/a", None),
            ("deploy/", None),
        ] {
            assert_eq!(read(text).as_deref(), targets, "{text}");
        }
    }
}
