"""Which language a text is in, as far as its script and its function words tell."""

import re
import unicodedata
from collections import Counter

ENGLISH = "english"

# Words that say how a sentence is built, and not what it is about.
_LATIN = {
    ENGLISH: """
        a about again all also am an and any anything are as at be because been being both but by can could d did didn
        do does doesn doing don each else explain for from get give had has have having he hello her here hers hi him
        his how i if in into is isn it its just know let like ll m many may me mean meant might more much must my need
        no not of oh ok okay on one or other our please re s she should so some such t tell than thank thanks that the
        their them then there these they this those to too us ve very want was we well were what when where whether
        which while who whom whose why will with would yes you your""",
    "german": """
        aber als auch auf aus bei bekomme bin bis bitte darf das dass dem den der des die du ein eine einem einen einer
        es für gibt habe haben hat ich ihr ihre im ist kann können lange man mein meine meinen mich mir mit muss nach
        nicht noch oder sich sie sind über um und uns viel viele vom von vor wann warum welche welcher welches wenn wer
        werden wie wir wird wo zu zum zur""",
    "french": """
        à au aux avec ce ces cette combien comment dans de des dois du elle en est et faut il ils j je l la le les leur
        ma mais mes mon ne nous ou où par pas peut peux pour pourquoi puis qu quand que quel quelle quelles quels qui
        quoi sa se ses son sont sur un une vos votre vous y""",
    "spanish": """
        al como cómo con cuál cuáles cuando cuándo cuánta cuántas cuánto cuántos de del donde dónde el en es esta está
        están este hay la las le lo los mi mis para pero por puede puedo que qué quién se sin son su sus tengo tiene un
        una y""",
    "portuguese": """
        ao aos com como da das de dos é em está eu há meu minha na não nas nos o onde os ou para pela pelo pode por
        posso quais qual quando quanto quantos que quem são se sem seu sua tem um uma""",
    "italian": """
        al alla che chi ci come con cosa da dal dei del della delle di dove e è gli ho il l la le lo mia mio nel nella
        non per perché posso qual quale quali quando quanti quanto si sono su sul un una""",
    "dutch": """
        aan bij dan dat de deze die dit een en er heb hebben heeft het hoe hoeveel ik je kan met mijn moet naar niet om
        ook op te uw van voor waar waarom wanneer wat welke wie worden wordt zijn""",
    "swedish": "är att av de den det en ett för från har hur inte jag kan med min mycket när och om på som till vad",
    "norwegian": "av de den det en er et fra har hva hvor hvordan ikke jeg kan med min mye når og om på som til",
    "danish": "af de den der det en er et fra har hvad hvor hvordan hvornår ikke jeg kan med meget min og om på til",
    "finnish": "ei että ja jos kanssa kuin kuinka kun mikä milloin minä missä miten mitä mutta ovat paljonko tai voi",
    "polish": "ale co czy dla gdzie ile jak jaka jaki jakie jest kiedy mogę mój na nie od oraz po przez są się w z za",
    "czech": "ale co jak jaká jaké jaký je jsem jsou kde kdy kolik mohu můj na nebo od po pro se v ve z za že",
    "romanian": "care când cât ce cu cum de din este în la mai nu pe pentru pot sau se și sunt un unde",
    "hungarian": "az egy és hogy hogyan hol meg mennyi mi mikor mit nem vagy van",
    "turkish": "bir bu da de hangi için ile kaç kadar mı mi mu nasıl ne neden nedir nerede ve veya zaman",
    "indonesian": "adalah apa apakah bagaimana berapa bisa dalam dan dari dengan di ini itu kapan ke saya untuk yang",
    "vietnamese": "bao các cho có của đâu được gì khi không là một nào nhiêu những thế tôi trong và với",
}
_OTHER_SCRIPTS = """
    а без бы был была были было в вам вас ваш во вы где да для до его ее если есть же за зачем и из или их к как какая
    какие какое какой когда кто ли мне мой можно мою моя мы на надо не нет но нужно о об он она они от по пожалуйста
    почему при про с сколько со так такое то у чем что чтобы это этот я
    від де і коли скільки та це чи що як яка який які
    ο η το οι τα του της των τον την και να σε στο στη στην στον με για από είναι τι πώς πού πότε πόσο ποιος ποια μου
    في من على إلى الى عن مع ما ماذا هل كم كيف متى أين اين لماذا هو هي هذا هذه ذلك التي الذي
    أن ان أو او لا أنا يمكن يمكنني
    از به در را که است این آن با برای چه چگونه چقدر کجا و
    של את על עם מה איך כמה מתי איפה למה מי האם זה זו הוא היא אני לא יש או
    का की के को में से पर है हैं था थी थे और या यह वह क्या कब कहाँ कहां कैसे
    कितना कितनी कितने कौन क्यों मैं मुझे मेरा मेरी लिए एक भी नहीं हो होता होती होते
    무엇 무엇인가요 뭐예요 어떻게 언제 어디 어디서 어디에 얼마 얼마나 얼마인가요 얼마예요 왜 누가
    몇 수 있나요 있습니다 하나요 합니다 되나요 그 이
"""
_FUNCTION_WORDS = {name: frozenset(words.split()) for name, words in _LATIN.items()}
_ALWAYS_SKIPPED = _FUNCTION_WORDS[ENGLISH] | frozenset(_OTHER_SCRIPTS.split())
_SKIPPED = {name: words | _ALWAYS_SKIPPED for name, words in _FUNCTION_WORDS.items()}

# By the first word of a letter's Unicode name. A script stands for the most written of its languages.
_SCRIPTS = {
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "CJK": "chinese",
    "HIRAGANA": "japanese",
    "KATAKANA": "japanese",
    "HANGUL": "korean",
}
_SAMPLE_CHARACTERS = 2000
_WORD = re.compile(r"[^\W_]+")


def function_words(language: str = "") -> frozenset[str]:
    """This language's, with English's and those of other scripts, which no word of it can be mistaken for."""
    return _SKIPPED.get(language, _ALWAYS_SKIPPED)


def language_of(text: str) -> str:
    """Such as "english" or "russian". Empty where the text does not tell, as a name or a few keywords do not."""
    sample = unicodedata.normalize("NFKC", text[:_SAMPLE_CHARACTERS]).lower()
    if not sample.isascii() and (language := _by_script(sample)):
        return language
    distinct = set(_WORD.findall(sample))
    counts = {name: len(distinct & listed) for name, listed in _FUNCTION_WORDS.items()}
    english = counts.pop(ENGLISH)
    best = max(counts, key=counts.__getitem__)
    # One foreign word proves nothing ("Los Angeles", "de facto"), unless there are accents too.
    accented = any(not word.isascii() for word in distinct)
    if counts[best] > english and counts[best] + accented >= 2:
        return best
    return ENGLISH if english > counts[best] else ""


def _by_script(text: str) -> str:
    """Empty for Latin letters. Technical text in any script is full of Latin names, so a third of it is enough."""
    scripts: Counter[str] = Counter()
    for letter, count in Counter(filter(str.isalpha, text)).items():
        script = unicodedata.name(letter, "LATIN").replace("-", " ").split()[0]
        # One of these characters says as much as several letters.
        scripts[script] += count * (3 if script in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL") else 1)
    latin = scripts.pop("LATIN", 0)
    if scripts.total() * 2 <= latin or not scripts:
        return ""
    script = "HIRAGANA" if "HIRAGANA" in scripts else scripts.most_common(1)[0][0]
    return _SCRIPTS.get(script, script.lower())
