"""The language codes that are recognized in file names.

Most of ISO 639-3 is excluded, because its 7,900 codes include common file name tags such as `asr`, `raw` and `sub`.
"""

# Each entry has an ISO 639-1 code, then its ISO 639-2 codes and its English name.
_ISO_639_1_ENTRIES = """
aa:aar:afar ab:abk:abkhazian ae:ave:avestan af:afr:afrikaans ak:aka:akan am:amh:amharic an:arg:aragonese ar:ara:arabic
as:asm:assamese av:ava:avaric ay:aym:aymara az:aze:azerbaijani ba:bak:bashkir be:bel:belarusian bg:bul:bulgarian
bh:bih bi:bis:bislama bm:bam:bambara bn:ben:bengali bo:bod:tib:tibetan br:bre:breton bs:bos:bosnian ca:cat:catalan
ce:che:chechen ch:cha:chamorro co:cos:corsican cr:cre:cree cs:ces:cze:czech cu:chu cv:chv:chuvash cy:cym:wel:welsh
da:dan:danish de:deu:ger:german dv:div:divehi dz:dzo:dzongkha ee:ewe el:ell:gre:greek en:eng:english eo:epo:esperanto
es:spa:spanish et:est:estonian eu:eus:baq:basque fa:fas:per:persian ff:ful:fulah fi:fin:finnish fj:fij:fijian
fo:fao:faroese fr:fra:fre:french fy:fry ga:gle:irish gd:gla:gaelic gl:glg:galician gn:grn:guarani gu:guj:gujarati
gv:glv:manx ha:hau:hausa he:heb:hebrew hi:hin:hindi ho:hmo hr:hrv:croatian ht:hat:haitian hu:hun:hungarian
hy:hye:arm:armenian hz:her:herero ia:ina:interlingua id:ind:indonesian ie:ile:interlingue ig:ibo:igbo ii:iii
ik:ipk:inupiaq io:ido is:isl:ice:icelandic it:ita:italian iu:iku:inuktitut ja:jpn:japanese jv:jav:javanese
ka:kat:geo:georgian kg:kon:kongo ki:kik:kikuyu kj:kua:kuanyama kk:kaz:kazakh kl:kal:kalaallisut km:khm kn:kan:kannada
ko:kor:korean kr:kau:kanuri ks:kas:kashmiri ku:kur:kurdish kv:kom:komi kw:cor:cornish ky:kir:kirghiz la:lat:latin
lb:ltz:luxembourgish lg:lug:ganda li:lim:limburgan ln:lin:lingala lo:lao lt:lit:lithuanian lu:lub lv:lav:latvian
mg:mlg:malagasy mh:mah:marshallese mi:mri:mao:maori mk:mkd:mac:macedonian ml:mal:malayalam mn:mon:mongolian
mr:mar:marathi ms:msa:may:malay mt:mlt:maltese my:mya:bur:burmese na:nau:nauru nb:nob nd:nde:ndebele ne:nep:nepali
ng:ndo:ndonga nl:nld:dut:dutch nn:nno no:nor:norwegian nr:nbl:ndebele nv:nav:navajo ny:nya:chichewa oc:oci:occitan
oj:oji:ojibwa om:orm:oromo or:ori:oriya os:oss:ossetian pa:pan:panjabi pi:pli:pali pl:pol:polish ps:pus:pushto
pt:por:portuguese qu:que:quechua rm:roh:romansh rn:run:rundi ro:ron:rum:romanian ru:rus:russian rw:kin:kinyarwanda
sa:san:sanskrit sc:srd:sardinian sd:snd:sindhi se:sme sg:sag:sango si:sin:sinhala sk:slk:slo:slovak sl:slv:slovenian
sm:smo:samoan sn:sna:shona so:som:somali sq:sqi:alb:albanian sr:srp:serbian ss:ssw:swati st:sot:sotho su:sun:sundanese
sv:swe:swedish sw:swa:swahili ta:tam:tamil te:tel:telugu tg:tgk:tajik th:tha:thai ti:tir:tigrinya tk:tuk:turkmen
tl:tgl:tagalog tn:tsn:tswana to:ton:tonga tr:tur:turkish ts:tso:tsonga tt:tat:tatar tw:twi ty:tah:tahitian
ug:uig:uighur uk:ukr:ukrainian ur:urd:urdu uz:uzb:uzbek ve:ven:venda vi:vie:vietnamese vo:vol wa:wln:walloon
wo:wol:wolof xh:xho:xhosa yi:yid:yiddish yo:yor:yoruba za:zha:zhuang zh:zho:chi:chinese zu:zul:zulu
"""
# Speech corpora and Whisper use these languages, which have no two-letter code.
_THREE_LETTER_CODES = "arz ast ceb ckb cmn fil gsw hak haw hmn kab kok mai nan nds nso sah wuu yue"
_DEPRECATED_CODES = {"iw": "he", "ji": "yi", "jw": "jv", "mo": "ro", "sh": "sr"}

# Maps each code or name to the shortest code of its language.
CANONICAL_CODES = {
    **{alias: entry[:2] for entry in _ISO_639_1_ENTRIES.split() for alias in entry.split(":")},
    **{code: code for code in _THREE_LETTER_CODES.split()},
    **_DEPRECATED_CODES,
}
