"""Greetings, thanks and farewells: messages that ask for nothing, and so are no search."""

import re
import unicodedata

SMALL_TALK = "small_talk"
_LONGEST = 100

# Each reply, after the phrases that call for it. Of several in one message, the first in this table decides.
_REPLIES = (
    ("bye|goodbye|good bye|good night|see you|see ya|have a (?:nice|good|great) (?:day|one|evening)", "Goodbye!"),
    ("thanks?|thank you|thx|ty|cheers|(?:i )?appreciate it|appreciated|that helps|that helped", "You're welcome."),
    (
        "hi+|hello+|hey+|hiya|howdy|yo|greetings|(?:good )?(?:morning|afternoon|evening)|good day|what s up"
        "|how are you(?: doing)?|how s it going|(?:is )?anyone there|are you there|nice to meet you",
        "Hello! What would you like to know?",
    ),
    ("(?:vielen|besten) dank|danke(?: ?schön| sehr)?", "Gern geschehen."),
    ("hallo|guten (?:tag|morgen|abend)|servus|moin", "Hallo! Was möchten Sie wissen?"),
    ("merci(?: beaucoup| bien)?", "Avec plaisir."),
    ("bonjour|bonsoir|salut", "Bonjour ! Que voulez-vous savoir ?"),
    ("(?:muchas )?gracias|(?:muito )?obrigad[oa]", "De nada."),
    ("hola|buenos d[ií]as|buenas(?: tardes| noches)?", "¡Hola! ¿Qué quiere saber?"),
    ("ol[aá]|bom dia|boa (?:tarde|noite)", "Olá! O que gostaria de saber?"),
    ("grazie(?: mille)?", "Prego."),
    ("ciao|buongiorno|buonasera", "Salve! Che cosa vuole sapere?"),
    ("(?:большое )?спасибо(?: большое)?", "Пожалуйста."),
    ("привет|здравствуй(?:те)?|добрый (?:день|вечер)|доброе утро", "Здравствуйте! Что вы хотите узнать?"),
    ("[谢謝多][谢謝][你您]?", "不客气。"),
    ("[你您]好|早上好", "您好！您想了解什么？"),
    ("ありがとう(?:ございます|ございました)?", "どういたしまして。"),
    ("こんにちは|こんばんは|おはよう(?:ございます)?", "こんにちは。何をお探しですか？"),
    ("감사합니다|고맙습니다|고마워요?", "천만에요."),
    ("안녕(?:하세요)?", "안녕하세요! 무엇이 궁금하신가요?"),
    ("شكراً?(?: جزيلاً?| لك)?", "عفواً."),
    ("مرحباً?|[أا]هلاً?|السلام عليكم", "مرحباً! ماذا تريد أن تعرف؟"),
    ("धन्यवाद|शुक्रिया", "कोई बात नहीं।"),
    ("नमस्ते|नमस्कार", "नमस्ते! आप क्या जानना चाहते हैं?"),
    (
        "ok|okay|alright|all right|great|good|cool|nice|perfect|awesome|got it|i see|understood|makes sense"
        "|(?:that s|that is|that was) (?:all|it|helpful|great|good)|helpful|good to know|never ?mind",
        "Is there anything else that you would like to know?",
    ),
)
_PADDING = (
    "oh|ah|no|well|and|so|very|much|many|a lot|again|there|all|everyone|team|bot|today|later|for now"
    "|for (?:your|the|all the|all your) (?:help|answer|info|information|time)|for (?:that|helping|everything)"
)
_PHRASES = [(re.compile(f"(?<= )(?:{phrases})(?= )"), reply) for phrases, reply in _REPLIES]
_ONLY_PHRASES = re.compile(f" (?:(?:{'|'.join(phrases for phrases, _ in _REPLIES)}|{_PADDING}) ){{1,8}}")


def small_talk_reply(text: str) -> str | None:
    """None unless the whole message is small talk: "Hi, where is my parcel?" is a question."""
    if len(text) > _LONGEST:
        return None
    letters = unicodedata.normalize("NFKC", text).lower().replace("\ufe0f", "")
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in letters).split()
    spaced = f" {' '.join(words)} "
    if not _ONLY_PHRASES.fullmatch(spaced):
        return None
    return next((reply for phrases, reply in _PHRASES if phrases.search(spaced)), None)
