"""Text of any language is found by its words, in a real OpenSearch with nothing set."""

import unicodedata
import uuid

import pytest
from opensearchpy import AsyncOpenSearch

from turnlog.projector.analyzers import LANGUAGES, TEXT, analysis, searched

FOUND_BY = {
    "Заявление на отпуск подаётся за 14 дней.": ["Заявления", "отпуска", "подается"],
    "Я не получил посылку": ["посылка"],
    unicodedata.normalize("NFD", "Новый чайник, ガイド, Crème brûlée"): ["чайники", "ガイド", "crème", "brulee"],
    "Відпустка триває місяць": ["відпустки"],
    "We give refunds for the shop's kettles": ["refund", "Kettle", "shop"],
    "Die Rechnungen für alte Häuser in der Hauptstraße": ["Rechnung", "Haus", "Haeuser", "hauptstrasse"],
    "Les chevaux de l’école": ["cheval", "écoles", "ecole"],
    "Las devoluciones son gratuitas": ["devolución", "gratuito"],
    "Le biciclette dell'albergo": ["bicicletta", "albergo"],
    "As informações do cartão": ["informação", "cartões"],
    "De fietsen staan buiten": ["fiets"],
    "Wysyłamy fakturę pocztą": ["faktura", "poczta"],
    "İstanbul'daki kitaplar": ["istanbul", "kitap"],
    "Οι επιστροφές είναι δωρεάν": ["επιστροφή", "ΔΩΡΕΑΝ"],
    "يجب تقديم الإجازة مبكرا": ["إجازة", "اجازات"],
    "ﺍﻟﻔﺎﺗﻮﺭﺓ": ["فاتورة"],
    "החשבונית נשלחה": ["חשבונית"],
    "किताबें मेज़ पर हैं।": ["किताब"],
    "Büro in Zürich": ["zurich", "ZÜRICH", "Zuerich"],
    "ＶＰＮ接続、ﾊﾟｽﾜｰﾄﾞ、１２３": ["VPN", "接続", "パスワード", "123"],
    "An ofﬁce ﬂoor re\u00adimbursement": ["office", "floor", "reimbursement"],
    "환불은 일주일 걸립니다": ["환불", "환불을"],
    "我的猫很可爱": ["猫", "可爱"],
    "การคืนเงินใช้เวลาเจ็ดวัน": ["คืนเงิน"],
    "公司的总部设在上海，那里有三百名员工，负责研发、销售和客户服务等各项工作。": ["上海"],
    "海上": ["海上"],
    "Take care of the card": ["cards"],
}


@pytest.fixture(scope="module")
async def cluster(servers):
    async with AsyncOpenSearch(servers.opensearch, timeout=60) as client:
        yield client


@pytest.fixture(scope="module")
async def find(cluster):
    index = f"analyzers-{uuid.uuid4().hex}"
    body = {"settings": {"analysis": analysis()}, "mappings": {"properties": {"text": TEXT}}}
    await cluster.indices.create(index=index, body=body)
    lines = [line for text in FOUND_BY for line in ({"index": {}}, {"text": text})]
    assert not (await cluster.bulk(index=index, body=lines, refresh=True))["errors"]

    async def find(words):
        query = {"multi_match": {"query": words, "fields": searched(["text"]), "type": "most_fields"}}
        reply = await cluster.search(index=index, body={"query": query, "highlight": {"fields": {"text*": {}}}})
        assert all(hit["highlight"] for hit in reply["hits"]["hits"])
        return [hit["_source"]["text"] for hit in reply["hits"]["hits"]]

    yield find
    await cluster.indices.delete(index=index)


@pytest.mark.parametrize(("words", "text"), [(words, text) for text, each in FOUND_BY.items() for words in each])
async def test_a_text_is_the_best_hit_for_any_form_of_its_words(find, words, text):
    assert (await find(words))[:1] == [text]


async def test_english_is_not_stemmed_as_another_language(find):
    assert await find("car") == []


async def test_every_language_that_can_be_named_has_its_filters(cluster):
    for language in LANGUAGES:
        filters = analysis(language, stop_words=True)["filter"].values()
        body = {"tokenizer": "standard", "filter": [each for each in filters if each["type"] != "multiplexer"]}
        assert (await cluster.indices.analyze(body=body | {"text": "12345"}))["tokens"]
