//! The `cguard.protect` setting: its syntax, and which rule a key is under.

use crate::error::{Error, Quoted, Result};
use crate::model::number;
use crate::model::time::Millis;

const MAX_RULES: usize = 1024;
const DEFAULT_JITTER: f64 = 10.0;
const OPTIONS: [&str; 4] = ["WAIT", "JITTER", "OBSERVE", "OFF"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Protect,
    /// Counts, and changes nothing.
    Observe,
    Off,
}

impl Mode {
    pub fn name(self) -> &'static str {
        ["protect", "observe", "off"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub prefix: Box<[u8]>,
    pub mode: Mode,
    /// The most that a TTL is shortened by, in percent.
    pub jitter: f64,
    /// 0 if readers do not wait.
    pub wait: Millis,
}

impl Rule {
    fn parse<'a>(pattern: &[u8], mut words: impl Iterator<Item = &'a [u8]>) -> Result<Self> {
        let prefix = parse_prefix(pattern)?.into();
        let mut rule = Self { prefix, mode: Mode::Protect, jitter: DEFAULT_JITTER, wait: 0 };
        let mut given = Vec::new();
        while let Some(word) = words.next() {
            let option = option_named(word).ok_or_else(|| {
                Error::new(format_args!(
                    "{} is not WAIT, JITTER, OBSERVE or OFF (rules are separated by ';')",
                    Quoted(word)
                ))
            })?;
            if given.contains(&option) {
                return Err(Error::new(format_args!("{option} is given twice")));
            }
            given.push(option);
            let mut value =
                || words.next().ok_or_else(|| Error::new(format_args!("{option} needs a value")));
            match option {
                "WAIT" => rule.wait = number::wait(value()?)?,
                "JITTER" => rule.jitter = number::percent(option, value()?)?,
                "OBSERVE" => rule.mode = Mode::Observe,
                _ => (rule.mode, rule.jitter) = (Mode::Off, 0.0),
            }
        }
        if given.contains(&"OFF") && given.len() > 1 {
            return Err(Error::new("OFF goes with no other option"));
        }
        Ok(rule)
    }
}

fn option_named(word: &[u8]) -> Option<&'static str> {
    OPTIONS.into_iter().find(|option| word.eq_ignore_ascii_case(option.as_bytes()))
}

fn parse_prefix(pattern: &[u8]) -> Result<&[u8]> {
    if option_named(pattern).is_some() {
        return Err(Error::new("a rule starts with a key prefix (an empty value means no rules)"));
    }
    let prefix = pattern.strip_suffix(b"*").unwrap_or(pattern);
    match prefix.iter().find(|byte| b"*?[]\\".contains(byte)) {
        Some(&glob) => Err(Error::new(format_args!(
            "'{}' is not allowed: a rule is a plain prefix, with at most a final '*'",
            char::from(glob)
        ))),
        None => Ok(prefix),
    }
}

/// A rule's position in `Rules`.
pub type RuleId = usize;

/// What a search needs of a rule. Most searches are settled by comparing `head`s.
#[derive(Debug, Clone)]
struct Indexed {
    head: u64,
    /// The bits of `head` that the prefix fills.
    mask: u64,
    prefix: Box<[u8]>,
    /// The longest other rule whose prefix starts this one's.
    parent: Option<RuleId>,
    active: bool,
}

/// The first eight bytes, as a number that sorts as they do.
#[inline]
fn head(name: &[u8]) -> u64 {
    match name.first_chunk() {
        Some(&bytes) => u64::from_be_bytes(bytes),
        None => {
            name.iter().zip((0..8).rev()).map(|(&byte, place)| u64::from(byte) << (8 * place)).sum()
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// In order of prefix.
    rules: Vec<Rule>,
    /// For each rule.
    index: Vec<Indexed>,
}

impl Rules {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut rules = Vec::new();
        for line in text.split(|&byte| byte == b';') {
            let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            let Some(pattern) = words.next() else { continue };
            if rules.len() == MAX_RULES {
                return Err(Error::new(format_args!("there can be at most {MAX_RULES} rules")));
            }
            let rule = Rule::parse(pattern, words)
                .map_err(|why| refuse(pattern, why.line().trim_start_matches("ERR ")))?;
            rules.push(rule);
        }
        rules.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        if let Some(pair) = rules.windows(2).find(|pair| pair[0].prefix == pair[1].prefix) {
            return Err(refuse(&[&*pair[0].prefix, b"*"].concat(), "its prefix is given twice"));
        }
        let indexed = |(id, rule): (RuleId, &Rule)| Indexed {
            head: head(&rule.prefix),
            mask: head(&[0xff; 8][..rule.prefix.len().min(8)]),
            prefix: rule.prefix.clone(),
            parent: rules[..id].iter().rposition(|other| rule.prefix.starts_with(&other.prefix)),
            active: rule.mode != Mode::Off,
        };
        Ok(Self { index: rules.iter().enumerate().map(indexed).collect(), rules })
    }

    pub fn all(&self) -> &[Rule] {
        &self.rules
    }

    pub fn any_active(&self) -> bool {
        self.rules.iter().any(|rule| rule.mode != Mode::Off)
    }

    /// The rule with the longest prefix of `key`, unless that is `OFF`.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Option<RuleId> {
        let head = head(key);
        let no_later =
            |rule: &Indexed| rule.head < head || (rule.head == head && *rule.prefix <= *key);
        // Any prefix of the key is also a prefix of the last rule that sorts no later than the key.
        let mut id = self.index.partition_point(no_later).checked_sub(1)?;
        loop {
            let (rule, length) = (&self.index[id], self.index[id].prefix.len());
            if head & rule.mask == rule.head
                && length <= key.len()
                && (length <= 8 || key.starts_with(&rule.prefix))
            {
                return rule.active.then_some(id);
            }
            id = rule.parent?;
        }
    }

    /// Whether some key that starts with `start` is under a rule.
    pub fn reach(&self, start: &[u8]) -> bool {
        self.find(start).is_some()
            || self
                .rules
                .iter()
                .any(|rule| rule.mode != Mode::Off && rule.prefix.starts_with(start))
    }
}

fn refuse(pattern: &[u8], why: &str) -> Error {
    Error::new(format_args!("in the rule for {}: {why}", Quoted(pattern)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    #[test]
    fn rules_are_read_as_people_type_them() {
        let rules = Rules::parse(b" ;b: wait .5\tJitter 20 ;\r\n a* observe;;* OFF\n").unwrap();
        let read = rules.all().iter().map(|it| (&*it.prefix, it.mode, it.jitter, it.wait));
        let expected: [(&[u8], _, _, _); 3] = [
            (b"", Mode::Off, 0.0, 0),
            (b"a", Mode::Observe, 10.0, 0),
            (b"b:", Mode::Protect, 20.0, 500),
        ];
        assert_eq!(read.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn the_number_of_rules_is_limited() {
        let text = |count| (0..count).map(|n| format!("k{n};")).collect::<String>();
        assert!(Rules::parse(text(MAX_RULES).as_bytes()).is_ok());
        assert!(Rules::parse(text(MAX_RULES + 1).as_bytes()).is_err());
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn the_longest_prefix_wins(
            prefixes in prop::collection::btree_map("(aaaaaa)?[a\0]{0,4}", any::<bool>(), 0..12),
            key in "(aaaaaa)?[a\0c]{0,5}",
        ) {
            let line = |(prefix, &off)| format!("{prefix}* {};", if off { "OFF" } else { "" });
            let rules = Rules::parse(prefixes.iter().map(line).collect::<String>().as_bytes()).unwrap();
            let longest = prefixes.iter().rfind(|(prefix, _)| key.starts_with(*prefix));
            prop_assert_eq!(
                rules.find(key.as_bytes()).map(|id| &*rules.all()[id].prefix),
                longest.filter(|(_, off)| !**off).map(|(prefix, _)| prefix.as_bytes())
            );
        }
    }
}
