"""Questions to a Turtle file, in SPARQL. Each distinct one is asked once. No anatomy is known here."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, permutations
from pathlib import Path
from typing import Any

from rdflib import OWL, RDFS, SKOS, Graph, Literal, Namespace, URIRef
from rdflib.plugins.sparql import prepareQuery

import histozoo

logging.getLogger("rdflib").addHandler(logging.NullHandler())  # it prints tracebacks for odd literals
Term = URIRef
HZ = Namespace("urn:histozoo:anatomy:")
MAX_BYTES = 10_000_000
_OTHER_SYNTAX = re.compile(r"\s*(?:(?P<XML><(\?xml|!|rdf:RDF|Ontology))|(?P<JSON>(\[\s*)?\{))")

_IS = "rdfs:subClassOf*"
# From a thing to its kinds and its parts: what is true of those is true of it.
_WITHIN = "(rdfs:subClassOf|^hz:partOf)*"
_QUESTIONS = {
    "terms": "SELECT ?term ?name { ?term skos:notation|rdfs:label ?name }",
    "organs": f"SELECT DISTINCT ?organ {{ ?tissue ({_IS}/hz:partOf)* ?organ . ?organ {_IS} hz:Organ }}",
    "wholes": "SELECT ?whole { ?term hz:partOf ?whole }",
    "is": f"ASK {{ ?term {_IS} ?kind }}",
    "lies in": "ASK { ?term (rdfs:subClassOf|hz:partOf)+ ?whole }",
    "is said to hold": "ASK { ?host hz:hasPresenceOf ?guest }",
    "holds": f"ASK {{ ?host {_WITHIN}/hz:hasPresenceOf/({_IS}|^{_IS}) ?guest }}",
    "linings": f"SELECT DISTINCT ?lining {{ ?whole {_WITHIN}/hz:linedBy ?lining }}",
    "named kinds": f"SELECT DISTINCT ?kind {{ ?term {_IS} ?kind . ?kind skos:notation [] }}",
    # As an editor such as Protégé writes a fact about a class.
    "restrictions": "SELECT ?term ?verb ?what { ?own owl:onProperty ?verb ; owl:someValuesFrom ?what . "
    "?term rdfs:subClassOf ?own }",
}


@cache
def _prepared(question: str) -> Any:
    return prepareQuery(_QUESTIONS[question], {"hz": HZ, "rdfs": RDFS, "skos": SKOS, "owl": OWL})


class Ontology:
    def __init__(self, graph: Graph, name: str) -> None:
        self.name, self._graph, self.ask = name, graph, cache(self._ask)
        for fact in self.ask("restrictions"):
            graph.add(fact)
        graph.add((HZ.partOf, OWL.equivalentProperty, URIRef("http://purl.obolibrary.org/obo/BFO_0000050")))
        for first, second in list(graph.subject_objects(OWL.equivalentProperty)):
            for ours, theirs in ((first, second), (second, first)):
                graph += [(term, ours, what) for term, what in graph.subject_objects(theirs)]
        self._terms: dict[str, set[Term]] = {}
        for term, text in self.ask("terms"):
            self._terms.setdefault(_key(text), set()).add(term)

    def _ask(self, question: str, **bound: Term) -> Any:
        """A truth value, or sorted rows."""
        try:
            answer: Any = self._graph.query(_prepared(question), initBindings=bound)
            return answer.askAnswer if answer.type == "ASK" else sorted(map(tuple, answer))
        except RecursionError:
            raise histozoo.InputError(f"{self.name}: its classes or parts lie hundreds deep.") from None

    @property
    def imports(self) -> list[str]:
        """They are never fetched."""
        return sorted(map(str, self._graph.objects(None, OWL.imports)))

    def term(self, name: str) -> Term | None:
        """By its notation, or else its label, in any letter case."""
        terms = self._terms.get(_key(name), set())
        terms = {term for term in terms if _key(name) in map(_key, self._notations(term))} or terms
        if len(terms) > 1:
            both = " and ".join(sorted(map(self.label, terms)))
            raise histozoo.InputError(f"{self.name}: {name!r} stands for both {both}. Keep one.")
        return next(iter(terms), None)

    def label(self, term: Term) -> str:
        labels = sorted(map(str, self._graph.objects(term, RDFS.label)))
        return labels[0] if labels else term.replace("#", "/").replace(":", "/").rpartition("/")[2]

    def is_a(self, term: Term, kind: Term) -> bool:
        return self.ask("is", term=term, kind=kind)

    def organs_of(self, tissue: Term) -> list[Term]:
        """None for a tissue that may be anywhere."""
        return self._narrowest(organ for (organ,) in self.ask("organs", tissue=tissue))

    def holds(self, host: Term, guest: Term, inferred: bool) -> bool:
        is_same = host == guest or any(
            self.ask("lies in", term=a, whole=b) for a, b in permutations((host, guest))
        )
        return is_same or self.ask("holds" if inferred else "is said to hold", host=host, guest=guest)

    def lining_of(self, tissue: Term) -> Term | None:
        """Its own, or else that of its organs."""
        for wholes in ([tissue], self.organs_of(tissue)):
            found = self._narrowest(each for whole in wholes for (each,) in self.ask("linings", whole=whole))
            if len(found) > 1:
                both = " and by ".join(map(self.label, found))
                raise histozoo.InputError(
                    f"{self.name}: {self.label(tissue)} is lined by {both}. "
                    "State the one that is meant on that tissue itself."
                )
            if found:
                return found[0]
        return None

    def class_for(self, term: Term, classes: Sequence[str]) -> str:
        """The data's name for it or for its nearest kind, and failing those, the ontology's."""
        kinds = [term, *self._narrowest(kind for (kind,) in self.ask("named kinds", term=term))]
        known = [name for kind in kinds for name in classes if self.term(name) == kind]
        return next(chain(known, *map(self._notations, kinds)), self.label(term))

    def _notations(self, term: Term) -> list[str]:
        """The shortest first."""
        return sorted(map(str, self._graph.objects(term, SKOS.notation)), key=lambda name: (len(name), name))

    def _narrowest(self, terms: Iterable[Term]) -> list[Term]:
        found = sorted(set(terms))
        return [
            term
            for term in found
            if not any(self.ask("lies in", term=other, whole=term) for other in found if other != term)
        ]


def _key(name: str | Literal) -> str:
    return unicodedata.normalize("NFC", re.sub(r"[\s_-]+", " ", name).strip().casefold())


def open_ontology(path: Path) -> Ontology:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise histozoo.InputError(f"{path}: an ontology must be a file of at most {MAX_BYTES // 10**6} MB.")
    try:
        return _parse(path.read_text("utf-8-sig"), path.name)
    except UnicodeDecodeError:
        raise histozoo.InputError(f"{path}: it is not in UTF-8. Save it as that.") from None


@lru_cache(8)
def _parse(text: str, name: str) -> Ontology:
    """By content, so that all folds and rows share the answers, and an edit is never missed.

    Turtle alone: its parser fetches nothing, where those of RDF/XML and JSON-LD can.
    """
    if other := _OTHER_SYNTAX.match(text):
        raise histozoo.InputError(f"{name} is {other.lastgroup}. Save it in Turtle syntax.")
    try:
        graph = Graph().parse(data=text, format="turtle")
    except Exception as error:  # rdflib's parser raises many types
        why = f"line {error.lines + 1}: {vars(error)['_why']}" if hasattr(error, "lines") else str(error)
        raise histozoo.InputError(f"{name} cannot be read as Turtle ({why[:200]}).") from None
    known = {HZ[word] for word in ("Organ", "Lumen", "partOf", "hasPresenceOf", "linedBy")}
    for odd in sorted({term for fact in graph for term in fact if str(term).startswith(HZ)} - known, key=str):
        words = ", ".join(sorted(term.removeprefix(HZ) for term in known))
        raise histozoo.InputError(f"{name}: <{odd}> is none of histozoo's words, which are {words}.")
    return Ontology(graph, name)
