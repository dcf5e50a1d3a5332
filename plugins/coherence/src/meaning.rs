//! The parts that need models. Embeddings pick the few pairs of sentences that the entailment model reads.

use rollout_plugin::models::{self, Entailment};
use rollout_plugin::{Failure, Result};

use crate::pieces::{MAX_PIECE, size};
use crate::ramp;
use crate::words::words;

/// Below this cosine, two sentences have different subjects, and no claim is spent on them.
const RELATED: f64 = 0.3;
/// The entailment model calls many unrelated sentences contradictions, so a verdict counts in full only from here.
const SAME_SUBJECT: f64 = 0.5;
const SAME_MEANING: f64 = 0.85;
const MAX_LOOK_BACK: usize = 256;
const RETRACTION: &str = "What I said is not true.";
const NEUTRAL: Entailment = Entailment { entails: 0.0, neutral: 1.0, contradicts: 0.0 };

pub struct Meaning<'a> {
    pub entailment: f64,
    pub completeness: f64,
    pub similarity: f64,
    pub relevance: f64,
    pub against_reference: Clash<'a>,
    pub against_itself: Clash<'a>,
    /// The sentence of the reference that the answer covers least.
    pub weakest: &'a str,
}

#[derive(Clone, Copy, Default)]
pub struct Clash<'a> {
    pub strength: f64,
    pub said: &'a str,
    pub other: &'a str,
}

impl Clash<'_> {
    fn or_stronger(self, other: Self) -> Self {
        if other.strength > self.strength { other } else { self }
    }
}

struct Sentence<'a> {
    text: &'a str,
    vector: Vec<f32>,
}

/// A sentence, as the closest sentences of another text bear on it.
struct Finding<'a> {
    text: &'a str,
    closest: &'a str,
    cosine: f64,
    entailed: f64,
    contradicted: f64,
}

/// Neither text may be empty. A sentence of the reference that is only approached, and not entailed, earns `near_miss`.
pub fn measure<'a>(
    answer: &'a [String],
    reference: &'a [String],
    question: Option<&'a str>,
    near_miss: f64,
) -> Result<Meaning<'a>> {
    let texts: Vec<&str> =
        answer.iter().chain(reference).map(String::as_str).chain([RETRACTION]).chain(question).collect();
    let vectors = models::embed(&texts)?;
    require_numbers(vectors.iter().flatten())?;
    let all: Vec<_> = texts.into_iter().zip(vectors).map(|(text, vector)| Sentence { text, vector }).collect();
    let (answer, rest) = all.split_at(answer.len());
    let (reference, rest) = rest.split_at(reference.len());
    let retraction = &rest[0];
    let question = rest.get(1);
    let to_question = |sentence: &Sentence| question.map_or(0.0, |question| cosine(sentence, question));

    let covered = examine(reference, answer)?;
    let supported = examine(answer, reference)?;
    // The question alone is often close to the reference, and that much closeness earns nothing.
    let closeness = |finding: &Finding, sentence: &Sentence| {
        let floor = (to_question(sentence) - 0.2).clamp(RELATED, 0.65);
        ramp(finding.cosine, floor, SAME_MEANING) * (1.0 - finding.contradicted)
    };
    let near: Vec<f64> = covered.iter().zip(reference).map(|(found, sentence)| closeness(found, sentence)).collect();
    let credit = |index: usize| {
        let entailed = covered[index].entailed;
        entailed + (1.0 - entailed) * near_miss * near[index]
    };
    let on_topic = |index: usize| {
        let found = &supported[index];
        let is_guessing = offers_several(found.text) && !offers_several(found.closest);
        let most = if is_guessing { 0.4 } else { 1.0 };
        ramp(found.cosine.max(to_question(&answer[index])), 0.1, 0.4).min(most).max(found.entailed)
    };
    let weakest = (0..reference.len()).min_by(|&a, &b| credit(a).total_cmp(&credit(b)));
    let entailed = |sentences, findings: &[Finding]| mean(sentences, |index| findings[index].entailed);
    Ok(Meaning {
        entailment: entailed(reference, &covered).midpoint(entailed(answer, &supported)),
        completeness: mean(reference, credit),
        similarity: mean(reference, |index| near[index]),
        relevance: mean(answer, on_topic),
        against_reference: against_reference(&supported)?,
        against_itself: against_itself(answer, &supported)?.or_stronger(taken_back(answer, &supported, retraction)?),
        weakest: weakest.map_or("", |index| reference[index].text),
    })
}

/// Asks of each sentence whether the two closest sentences of the evidence entail or contradict it.
fn examine<'a>(sentences: &[Sentence<'a>], evidence: &[Sentence<'a>]) -> Result<Vec<Finding<'a>>> {
    let mut findings = Vec::new();
    let mut premises = Vec::new();
    for sentence in sentences {
        let mut ranked: Vec<_> = evidence.iter().map(|other| cosine(sentence, other)).zip(0..).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (cosine, best) = ranked[0];
        let closest = evidence[best].text;
        let is_copy = closest == sentence.text;
        let second = ranked.get(1).filter(|&&(cosine, second)| {
            cosine >= RELATED && size(closest) + size(evidence[second].text) + size(sentence.text) < 2 * MAX_PIECE
        });
        premises.push((cosine >= RELATED && !is_copy).then(|| match second {
            Some(&(_, second)) => format!("{} {}", evidence[best.min(second)].text, evidence[best.max(second)].text),
            None => closest.into(),
        }));
        findings.push(Finding { text: sentence.text, closest, cosine, entailed: is_copy.into(), contradicted: 0.0 });
    }
    let claims = premises.iter().zip(sentences).map(|(premise, sentence)| Some((premise.as_deref()?, sentence.text)));
    for (finding, verdict) in findings.iter_mut().zip(judge(claims.collect())?) {
        finding.entailed += sureness(verdict.entails);
        finding.contradicted = sureness(verdict.contradicts);
    }
    Ok(findings)
}

fn against_reference<'a>(supported: &[Finding<'a>]) -> Result<Clash<'a>> {
    let suspects = supported.iter().map(|found| Clash {
        strength: found.contradicted * ramp(found.cosine, RELATED, SAME_SUBJECT),
        said: found.text,
        other: found.closest,
    });
    strongest(suspects.collect())
}

/// Sets each sentence against the earlier one that is closest to it.
fn against_itself<'a>(answer: &[Sentence<'a>], supported: &[Finding]) -> Result<Clash<'a>> {
    let mut suspects = Vec::new();
    for (index, sentence) in answer.iter().enumerate() {
        let earlier = (index.saturating_sub(MAX_LOOK_BACK)..index).map(|at| (cosine(sentence, &answer[at]), at));
        if let Some((cosine, at)) = earlier.max_by(|a, b| a.0.total_cmp(&b.0)) {
            // Two sentences that both follow from the reference draw a contrast.
            let doubt = 1.0 - supported[index].entailed.min(supported[at].entailed);
            let strength = doubt * ramp(cosine, SAME_SUBJECT, 0.7);
            suspects.push(Clash { strength, said: answer[at].text, other: sentence.text });
        }
    }
    let reversed = confirm(suspects)?.into_iter().map(|clash| Clash { said: clash.other, other: clash.said, ..clash });
    strongest(reversed.collect())
}

/// A closing "none of this is true" shares no subject with what it denies, so no pair of sentences shows it.
fn taken_back<'a>(answer: &[Sentence<'a>], supported: &[Finding], retraction: &Sentence) -> Result<Clash<'a>> {
    let ([.., before, last], [.., found]) = (answer, supported) else {
        return Ok(Clash::default());
    };
    let is_suspect = cosine(last, retraction) > found.cosine.max(0.25);
    let verdict = judge(vec![is_suspect.then_some((last.text, "That is true."))])?[0];
    Ok(Clash { strength: sureness(verdict.contradicts) * (1.0 - found.entailed), said: last.text, other: before.text })
}

fn offers_several(sentence: &str) -> bool {
    let words = words(sentence);
    let commas = sentence.matches(", ").count();
    words.iter().any(|word| word == "or") || (commas >= 2 && 3 * commas >= words.len())
}

/// A real contradiction holds in both directions, and most of the model's false ones do not.
fn strongest(suspects: Vec<Clash>) -> Result<Clash> {
    Ok(confirm(suspects)?.into_iter().fold(Clash::default(), Clash::or_stronger))
}

fn confirm(suspects: Vec<Clash>) -> Result<Vec<Clash>> {
    let verdicts = judge(suspects.iter().map(|c| (c.strength > 0.05).then_some((c.said, c.other))).collect())?;
    let weigh = |(clash, verdict): (Clash<'_>, Entailment)| clash.strength * sureness(verdict.contradicts);
    Ok(suspects.into_iter().zip(verdicts).map(|pair| Clash { strength: weigh(pair), ..pair.0 }).collect())
}

/// A verdict for each place, neutral where there is no claim.
fn judge(claims: Vec<Option<(&str, &str)>>) -> Result<Vec<Entailment>> {
    let asked: Vec<_> = claims.iter().flatten().copied().collect();
    let verdicts = if asked.is_empty() { Vec::new() } else { models::entail(&asked)? };
    require_numbers(verdicts.iter().flat_map(|verdict| [&verdict.entails, &verdict.contradicts]))?;
    let mut verdicts = verdicts.into_iter();
    Ok(claims.iter().map(|claim| claim.and_then(|_| verdicts.next()).unwrap_or(NEUTRAL)).collect())
}

fn require_numbers<'a>(mut values: impl Iterator<Item = &'a f32>) -> Result<()> {
    if values.all(|value| value.is_finite()) {
        return Ok(());
    }
    Err(Failure::unavailable("a model of the host gave a value that is not a number: check its weights"))
}

/// A model's probability never quite reaches 0 or 1, and a clear verdict should.
fn sureness(probability: f32) -> f64 {
    ramp(probability.into(), 0.05, 0.9)
}

/// The host's embeddings have unit length.
fn cosine(a: &Sentence, b: &Sentence) -> f64 {
    a.vector.iter().zip(&b.vector).map(|(a, b)| a * b).sum::<f32>().into()
}

/// Weighted by length.
fn mean(sentences: &[Sentence], value: impl Fn(usize) -> f64) -> f64 {
    let lengths = || sentences.iter().map(|sentence| sentence.text.len() as f64);
    lengths().enumerate().map(|(index, length)| length * value(index)).sum::<f64>() / lengths().sum::<f64>()
}
