"""Constructed prompts. Each is on one topic, and mixes words of that topic with words that all of them share."""

import numpy as np

STYLES = {
    "english": (
        "please can you tell me how what the a of and to in is for with about why this that",
        "integral derivative matrix prime theorem proof equation vector limit polynomial algebra angle",
        "flour oven butter recipe sauce garlic simmer dough roast onion pepper bake",
        "contract tenant court appeal statute lawyer lease verdict witness liable clause judge",
    ),
    "code": (
        "x y i n = ( ) , 0 1 if else return",
        "def import self. lambda None yield elif print( range( __init__ : pass",
        "SELECT FROM WHERE JOIN GROUP_BY COUNT(*) ORDER LIMIT HAVING INSERT INTO ;",
        "fn let mut impl &str -> Vec<u8> match unwrap() :: pub {}",
    ),
    "chinese": (
        "请问 如何 为什么 这个 可以 帮我 解释 一下 什么 的 是 和",
        "积分 导数 矩阵 质数 定理 证明 方程 向量 极限 多项式 代数 角度",
        "面粉 烤箱 黄油 食谱 酱汁 大蒜 慢炖 面团 洋葱 胡椒 饺子 米饭",
        "合同 租户 法院 上诉 法规 律师 租约 判决 证人 责任 条款 法官",
    ),
    "thai": (
        "กรุณา ช่วย อธิบาย อย่างไร ทำไม อะไร และ ของ ที่ ได้",
        "สมการ เมทริกซ์ ทฤษฎีบท พิสูจน์ เวกเตอร์ พีชคณิต อนุพันธ์ จำนวนเฉพาะ",
        "แป้ง เตาอบ เนย กระเทียม หัวหอม พริกไทย ข้าวผัด น้ำปลา",
        "สัญญา ผู้เช่า ศาล อุทธรณ์ ทนายความ พยาน กฎหมาย ผู้พิพากษา",
    ),
    "hindi": (
        "कृपया मुझे बताइए कैसे क्यों क्या और का में है",
        "समीकरण आव्यूह प्रमेय उपपत्ति सदिश बीजगणित अवकलज कोण",
        "आटा मक्खन लहसुन प्याज़ चावल मसाला रोटी चटनी",
        "अनुबंध किरायेदार अदालत अपील वकील गवाह कानून न्यायाधीश",
    ),
}


def prompts(topics, style="english", seed=0):
    """One prompt for each of these topics, which are 0, 1 or 2."""
    rng, (common, *own) = np.random.default_rng(seed), map(str.split, STYLES[style])
    space = "" if style in ("chinese", "thai") else " "
    return [space.join(rng.permutation([*rng.choice(common, 8), *rng.choice(own[topic], 4)])) for topic in topics]


def topics(count, seed=0):
    return np.random.default_rng([seed, 1]).integers(3, size=count)
