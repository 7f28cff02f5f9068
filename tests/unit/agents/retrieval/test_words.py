"""Languages, words and sentences in any script."""

import pytest

from turnlog.agents.retrieval.languages import language_of
from turnlog.agents.retrieval.words import sentences, stems


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("How long until I get my money back?", "english"),
        ("Who is the mayor of Los Angeles de facto?", "english"),
        ("What does 上海 mean in the name of this city?", "english"),
        ("Los Angeles population", ""),
        ("kettle A100", ""),
        ("", ""),
        ("Wie viel wiegt ein Elefant?", "german"),
        ("Combien pèse un éléphant ?", "french"),
        ("¿Cuánto pesa un elefante?", "spanish"),
        ("Как настроить VPN в Windows?", "russian"),
        ("ＶＰＮの設定", "japanese"),
        ("大象有多重", "chinese"),
        ("हाथी का वज़न", "hindi"),
    ],
)
def test_a_language_is_named_only_where_the_text_tells_it(text, language):
    assert language_of(text) == language


@pytest.mark.parametrize(
    ("question", "sentence"),
    [
        ("Заявления для отпуска?", "Заявление на отпуск подаётся за 14 дней."),
        ("Wo sind die Häuser?", "Das Haus ist in der Stadt."),
        ("Rechnungen?", "Die Rechnung kommt mit der Post."),
        ("Où sont les écoles ?", "L’école est dans la ville."),
        ("¿Y las devoluciones?", "La devolución es gratuita para el cliente."),
        ("Quais são as informações?", "A informação está no cartão."),
        ("Gdzie jest faktura?", "Fakturę wysyłamy na adres, który jest w umowie."),
        ("ما هي إجازة موظف؟", "الإجازة للموظفين ثلاثون يوماً."),
        ("فاتورة", "ﺍﻟﻔﺎﺗﻮﺭﺓ"),
        ("מתי חשבונית?", "החשבוניות נשלחות בדואר."),
        ("Πότε είναι η επιστροφή;", "Οι επιστροφές είναι δωρεάν."),
        ("किताब कहाँ है?", "किताबें मेज़ पर हैं।"),
        ("zurich vpn office", "The ＶＰＮ of the Zürich ofﬁce."),
        ("退款需要多长时间？", "退款将在七天内到账。"),
        ("返金はいつですか？", "返金には七日かかります。"),
        ("환불은 언제 되나요?", "환불을 받으려면 일주일 걸립니다."),
        ("คืนเงินอย่างไร", "การคืนเงินใช้เวลาเจ็ดวัน"),
    ],
)
def test_a_sentence_holds_the_words_of_its_question_in_any_form(question, sentence):
    language = language_of(question) or language_of(sentence)
    assert set() < stems(question, language) <= stems(sentence, language)


def test_the_same_characters_in_another_order_are_another_word():
    assert not stems("上海") <= stems("海上")


@pytest.mark.parametrize(
    "parts",
    [
        ["यह पहला वाक्य है। ", "यह दूसरा है।", "क्या यह तीसरा है?"],
        ["هل وصلت؟ ", "نعم وصلت. ", "شکریہ۔ ", "تم"],
        ["他说：「好。」", "真的吗？！", "对"],
        ["Это т. е. пример А. Блока. ", "Вот ещё."],
        ["Das gilt z. B. für Äpfel. ", "Über Birnen nicht."],
        ["Πού είναι; ", "Εδώ."],
        ["Բարեւ։ ", "ሰላም። ", "Dr. Lee can't. ", "It costs 3.5 euros."],
    ],
)
def test_each_script_ends_its_sentences_in_its_own_way(parts):
    assert sentences("".join(parts)) == [part.strip() for part in parts]
