"""Made-up restaurant reviews. Each gives some opinions, and its label says whether they add up to praise."""

THINGS = "soup bread pasta salad fish steak wine coffee dessert service music room view menu".split()
ADJECTIVES = {
    2: "superb wonderful delicious perfect".split(),
    1: "good nice pleasant decent".split(),
    -1: "dull bland poor tired".split(),
    -2: "awful terrible dreadful horrible".split(),
}
ADVERBS = {"": 1, "very": 2, "not": -1, "hardly": -1}
ASIDES = "we came on a sunday", "it was my birthday", "we sat by the door", "it rained all evening"
OPINION_COUNTS = 1, 2, 3, 4, 5, 6, 7
OPINION_WEIGHTS = 6, 6, 4, 3, 2, 1, 1  # most reviews are short, as real ones are
CLASSES = "negative", "positive"


def opinion(random):
    """A clause, and how much it praises."""
    praise = random.choice(list(ADJECTIVES))
    adverb = random.choice(list(ADVERBS))
    words = "the", random.choice(THINGS), "was", adverb, random.choice(ADJECTIVES[praise])
    return " ".join(filter(None, words)), praise * ADVERBS[adverb]


def review(random):
    """A text and its class."""
    (count,) = random.choices(OPINION_COUNTS, OPINION_WEIGHTS)
    clauses, praises = zip(*(opinion(random) for _ in range(count)), strict=True)
    if sum(praises) == 0:
        return review(random)
    clauses = [*clauses, *random.sample(ASIDES, random.randrange(2))]
    random.shuffle(clauses)
    return " and ".join(clauses), int(sum(praises) > 0)


def distinct_reviews(random, count):
    """No text comes twice, so that slices of the list share none."""
    labels = {}
    while len(labels) < count:
        text, label = review(random)
        labels[text] = label
    reviews = list(labels.items())
    random.shuffle(reviews)
    return reviews
